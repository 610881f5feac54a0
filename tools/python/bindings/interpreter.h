// Calling the engine from Python: the GIL, Ctrl-C and exceptions.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

#include <string>
#include <utility>

namespace tdstore::python {

namespace nb = nanobind;

// Installs the engine's host hooks and the translation of its exceptions.
void connect_interpreter();

// Messages may hold a path that is not UTF-8.
nb::str to_message(const std::string& text);

// Gives a StoreWarning, which throws if the user has made those errors.
void warn(const std::string& text);

// An exiting interpreter ends its daemon threads wherever they ask for the GIL. Unwinding through
// C++ from there would crash the process, so such a thread sleeps until the exit instead.
template <class Call>
auto run_python(const Call& call) -> decltype(call()) {
  try {
    return call();
  } catch (const abi::__forced_unwind&) {
    for (;;) ::pause();
  }
}

// One call into the engine. It keeps the GIL, which costs more to release than a short call takes,
// until the engine says that it is about to wait or to work for long.
class EngineCall {
 public:
  EngineCall() : outer_(std::exchange(current, this)) {}
  EngineCall(const EngineCall&) = delete;
  EngineCall& operator=(const EngineCall&) = delete;
  ~EngineCall() {
    acquire();
    current = outer_;
  }

  void release() {
    if (released_ == nullptr) released_ = PyEval_SaveThread();
  }
  void acquire();

  static thread_local EngineCall* current;

 private:
  EngineCall* outer_;
  PyThreadState* released_ = nullptr;
};

// `work` must not touch Python objects, except inside with_gil.
template <class Work>
auto call_engine(const Work& work) {
  const EngineCall call;
  return work();
}

// For a callback from the engine, which may go on to block and so gets the GIL released again.
template <class Callback>
void with_gil(const Callback& callback) {
  EngineCall* call = std::exchange(EngineCall::current, nullptr);
  call->acquire();
  struct Resume {
    ~Resume() {
      EngineCall::current = call;
      call->release();
    }
    EngineCall* call;
  } const resume{call};
  run_python(callback);
}

}  // namespace tdstore::python
