// Model weights shared between processes, as bytes. tdstore::Params and the Python package wrap it.
//
// Like all of namespace tdstore::core, this may change in any release. See docs/cpp.md.
#pragma once

#include <memory>
#include <optional>
#include <span>

#include "tdstore/core/batch.h"
#include "tdstore/error.h"

namespace tdstore::core {

// One tensor of a model that is to receive a version.
struct Weight {
  Key key{};
  DType dtype = DType::float32;
  Shape shape{};
  void* data = nullptr;  // in C order; borrowed until the call returns
};

// Versions count up from 1, and the first fixes the keys, dtypes and shapes. A model that differs
// in any of them is a SchemaError that names the key, with nothing changed. Every method is
// thread-safe, and the handle survives fork.
class Params {
 public:
  struct Copy {
    int64_t version = 0;
    Batch row;
  };

  // Nothing need be at `path` yet. The first publish creates it.
  explicit Params(const Path& path);
  Params(Params&&) noexcept;
  Params& operator=(Params&&) noexcept;
  ~Params();  // closes, but cannot report a failed flush

  // The version is whole or absent, even if this process is killed.
  int64_t publish(Fields model);

  // Overwrites every weight from one version, the newest. Empty before the first.
  std::optional<int64_t> fetch(std::span<const Weight> model) const;
  // The newest version in new memory, for weights that are strided or on another device. They are
  // checked as by fetch, unless there are none, and their `data` is not used.
  std::optional<Copy> load(std::span<const Weight> model = {}) const;

  // False on timeout.
  bool wait(int64_t newer_than = 0, std::optional<Seconds> timeout = {}) const;
  std::optional<int64_t> version() const;
  const Path& path() const;  // absolute

  // Makes what this handle published safe from power loss. So does close.
  void flush();
  void close();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace tdstore::core
