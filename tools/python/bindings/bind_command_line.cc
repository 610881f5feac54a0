// The command line, for tdstore._command.

#include "tools/cli/command_line.h"
#include "tools/cli/output.h"
#include "tools/python/bindings/module.h"

namespace tdstore::python {

void bind_command_line(nb::module_& module) {
  module.def("run_command_line", [](const nb::list& given, nb::handle serve) {
    std::vector<const char*> words;
    for (const nb::handle word : given) words.push_back(nb::cast<nb::bytes>(word).c_str());
    const auto serve_in_python = [serve](const std::string& path, int port, bool as_json) {
      int status = 0;
      with_gil([&] { status = nb::cast<int>(serve(nb::bytes(path.c_str()), port, as_json)); });
      return status;
    };
    // Python has caught the signals from the start.
    const cli::Program program{[] {}, serve_in_python};
    return call_engine([&] {
      return cli::run_command_line(static_cast<int>(words.size()), words.data(), program);
    });
  });

  module.def("print_note", [](const nb::bytes& text) { cli::print_note(text.c_str()); });
}

}  // namespace tdstore::python
