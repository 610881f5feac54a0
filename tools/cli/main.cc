// The native program: its signals, its exit status, and the hand-off to Python.

#include <unistd.h>

#include <csignal>
#include <new>

#include "store/convert/libraries.h"
#include "store/os/host.h"
#include "tools/cli/command_line.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"

namespace tdstore::cli {
namespace {

struct Interrupted {};

volatile std::sig_atomic_t interruption = 0;

// Long work unwinds on Ctrl-C, which removes its half-written files. A second one ends it at once.
void catch_interrupts() {
  core::set_host({.check_interrupt = [] {
    if (interruption != 0) throw Interrupted();
  }});
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    const auto before = std::signal(number, [](int received) {
      interruption = received;
      std::signal(received, SIG_DFL);
    });
    if (before == SIG_IGN) std::signal(number, SIG_IGN);  // as under nohup
  }
}

int refuse_to_serve(const std::string& /*path*/, int /*port*/, bool /*as_json*/) {
  convert::fail_needs_python("the viewer", "");
}

// Runs the same words with the script that the Python package installs. Returns if there is none.
void hand_to_python(char** words) {
  constexpr const char* kScript = "tdstore-python";
  // In a wheel, the command is a launcher, and this program lies elsewhere.
  for (const Path& command : {Path(words[0]), Path("/proc/self/exe")}) {
    std::error_code error;
    const Path found = std::filesystem::canonical(command, error);
    if (!error && command.has_parent_path())
      ::execv((found.parent_path() / kScript).c_str(), words);
  }
  ::execvp(kScript, words);
}

}  // namespace
}  // namespace tdstore::cli

int main(int count, char** words) {  // NOLINT(bugprone-exception-escape): only if stderr fails too
  using namespace tdstore::cli;
  // A closed pipe ends the program quietly, even if its parent ignores that signal. A limit on the
  // size of files is an error like any other, which leaves nothing behind.
  std::signal(SIGPIPE, SIG_DFL);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return run_command_line(count, words, {catch_interrupts, refuse_to_serve});
  } catch (const Interrupted&) {
    std::raise(interruption);
  } catch (const tdstore::convert::NeedsPython& error) {
    if (interruption != 0) std::raise(interruption);
    hand_to_python(words);
    print_note(error.what());
  } catch (const std::bad_alloc&) {
    print_note(
        "ran out of memory; raise this process's limit (see `ulimit -a`), or choose less data "
        "with --keys and --rows where the command has them");
  } catch (const std::exception& error) {
    print_note(error.what());
  }
  return kFailed;
}
