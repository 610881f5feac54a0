// Work that only the Python package can do.
#pragma once

#include "format/text.h"

namespace tdstore::convert {

// The native command line answers it by handing its words to Python.
struct NeedsPython : UnsupportedError {
  using UnsupportedError::UnsupportedError;
};

// `extra` is the package's optional extra that `work` needs, if any.
[[noreturn]] inline void fail_needs_python(std::string_view work, std::string_view extra) {
  fail<NeedsPython>("{} needs tdstore's Python package; install it with: pip install {}", work,
                    extra.empty() ? "tdstore" : fmt::format("\"tdstore[{}]\"", extra));
}

}  // namespace tdstore::convert
