// Model weights shared between processes.
#pragma once

#include "tdstore/core/params.h"
#include "tdstore/tensordict.h"

namespace tdstore {

class TensorDictParams;

// A learner publishes versions of a model, and any process fetches the newest. Versions count up
// from 1, and the first fixes the keys, dtypes and shapes: a model that differs in any of them is a
// SchemaError that names the key, with nothing changed. A module's keys are those of
// TensorDict::from_module, as in Python.
//
// Every method is thread-safe, and the handle survives fork. It can be moved, but not copied.
class Params {
 public:
  // Nothing need be at `path` yet. The first publish creates it.
  explicit Params(const Path& path) : engine_(path) {}

  // The version is whole or absent, even if this process is killed.
  int64_t publish(const TensorDict& model);
  int64_t publish(const torch::nn::Module& model);
  int64_t publish(const TensorDictParams& model);

  // Overwrites the model's tensors, on any device, from one version, the newest. No other thread
  // may use them meanwhile. Empty before the first version.
  std::optional<int64_t> fetch(const TensorDict& into) const;
  std::optional<int64_t> fetch(torch::nn::Module& into) const;
  std::optional<int64_t> fetch(TensorDictParams& into) const;
  // A copy of the newest version.
  std::optional<TensorDict> load() const;

  // For a later version or, with none given, for any. False on timeout.
  bool wait(std::optional<int64_t> newer_than = {}, std::optional<Seconds> timeout = {}) const {
    return engine_.wait(newer_than.value_or(0), timeout);
  }
  std::optional<int64_t> version() const { return engine_.version(); }
  const Path& path() const { return engine_.path(); }

  // Makes what this handle published safe from power loss. A kill needs no flush.
  void flush() { engine_.flush(); }
  // Flushes and detaches. So does the destructor, but it cannot report a failure.
  void close() { engine_.close(); }

 private:
  core::Params engine_;
};

}  // namespace tdstore
