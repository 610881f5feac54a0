#include "tools/python/bindings/interpreter.h"

#include <unistd.h>

#include "store/os/host.h"
#include "tdstore/error.h"

namespace tdstore::python {

thread_local EngineCall* EngineCall::current = nullptr;

namespace {

template <class... Args>
void raise(const char* factory, const Args&... args) {
  try {
    const nb::object error = nb::module_::import_("tdstore._errors").attr(factory)(args...);
    PyErr_SetObject(error.type().ptr(), error.ptr());
  } catch (nb::python_error& failure) {
    failure.restore();
  }
}

template <class Exception>
bool is(const Error& error) {
  return dynamic_cast<const Exception*>(&error) != nullptr;
}

const char* class_name(const Error& error) {
  if (is<SchemaError>(error)) return "SchemaError";
  if (is<CorruptError>(error)) return "CorruptError";
  if (is<UnsupportedError>(error)) return "UnsupportedError";
  if (is<EvictedError>(error)) return "EvictedError";
  if (is<EmptyError>(error)) return "EmptyError";
  if (is<FullError>(error)) return "FullError";
  if (is<FinishedError>(error)) return "FinishedError";
  if (is<NotFilledError>(error)) return "NotFilledError";
  if (is<BusyError>(error)) return "BusyError";
  if (is<LockTimeout>(error)) return "LockTimeout";
  if (is<ArgumentError>(error)) return "ArgumentError";
  if (is<MissingKeyError>(error)) return "MissingKeyError";
  if (is<OutOfRangeError>(error)) return "OutOfRangeError";
  if (is<ReadOnlyError>(error)) return "ReadOnlyError";
  return is<ClosedError>(error) ? "ClosedError" : "Error";
}

void translate(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const IoError& error) {
    raise("from_errno", error.code, to_message(error.what()));
  } catch (const Error& error) {
    raise(class_name(error), to_message(error.what()));
  }
}

void before_long_work() {
  if (EngineCall::current != nullptr) EngineCall::current->release();
}

void check_interrupt() {
  // Only the main thread handles signals. A daemon thread must not ask for the GIL in mid-call,
  // because an exiting interpreter would keep it there, and the store could then never close.
  if (EngineCall::current == nullptr || ::gettid() != ::getpid()) return;
  with_gil([] {
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
  });
}

}  // namespace

void EngineCall::acquire() {
  if (released_ != nullptr)
    run_python([&] { PyEval_RestoreThread(std::exchange(released_, nullptr)); });
}

nb::str to_message(const std::string& text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

void warn(const std::string& text) {
  run_python([&] { nb::module_::import_("tdstore._errors").attr("warn")(to_message(text)); });
}

void connect_interpreter() {
  core::set_host({before_long_work, check_interrupt});
  nb::register_exception_translator(translate);
}

}  // namespace tdstore::python
