// The exceptions of tdstore. Each message names the path, key or value at fault.
#pragma once

#include <stdexcept>
#include <string>

namespace tdstore {

struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Data does not fit the store's schema or the format. Nothing was written.
struct SchemaError : Error {
  using Error::Error;
};

// A file is short, missing or malformed. Nothing was modified.
struct CorruptError : Error {
  using Error::Error;
};

// The data is sound but cannot be read this way: it needs a pickle or another release, say.
struct UnsupportedError : Error {
  using Error::Error;
};

// A row that was asked for by id has left the ring.
struct EvictedError : Error {
  using Error::Error;
};

// There is no row to sample, or no schema yet.
struct EmptyError : Error {
  using Error::Error;
};

// An append found no room in time, because of a consumer or the rate limit. Nothing was written.
struct FullError : Error {
  using Error::Error;
};

// The store has been finished, so it takes no more rows.
struct FinishedError : Error {
  using Error::Error;
};

// A late key was read from a row that has not been filled.
struct NotFilledError : Error {
  using Error::Error;
};

// Other handles prevent the operation.
struct BusyError : Error {
  using Error::Error;
};

// A lock stayed with another thread or process for the whole timeout.
struct LockTimeout : Error {
  using Error::Error;
};

// An option or an argument makes no sense, whatever the data.
struct ArgumentError : Error {
  using Error::Error;
};

// A key that was asked for is not there.
struct MissingKeyError : Error {
  using Error::Error;
};

// There is no such position, dimension or episode, or no row has had that id yet.
struct OutOfRangeError : Error {
  using Error::Error;
};

// A write through a handle that was opened with Mode::read.
struct ReadOnlyError : Error {
  using Error::Error;
};

// The handle was used after close().
struct ClosedError : Error {
  using Error::Error;
};

// A system call failed. `code` is its errno value.
struct IoError : Error {
  IoError(int error_code, const std::string& message) : Error(message), code(error_code) {}
  int code;
};

// The disk or the quota is full. Earlier rows are intact.
struct NoSpaceError : IoError {
  using IoError::IoError;
};

}  // namespace tdstore
