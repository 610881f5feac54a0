// Whole TensorDicts as trees of bytes, for programs that do not link LibTorch.
//
// Like all of namespace tdstore::core, this may change in any release. See docs/cpp.md.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "tdstore/options.h"

namespace tdstore::core {

// Elements in C order. The pointer keeps their memory or mapping alive.
using Bytes = std::shared_ptr<std::byte>;

struct Node {
  enum class Kind : uint8_t {
    dict,            // named `children` that share the batch size `shape`
    stack,           // a lazy stack of `children` along `dim`
    tensor,          // `dtype`, `shape` and `data`
    ragged,          // children: the flat values, and an int64 [components, rank] table of sizes
    jagged,          // children: values, offsets and perhaps lengths; `dim` is the one that varies
    value,           // one non-tensor value for the whole batch, in `text`
    value_stack,     // nested lists in `text`, one value for each element of `shape`
    pickled_fields,  // a tensorclass's fields that only the pickle in `text` names
    unreadable,      // `text` says why
  };

  Kind kind = Kind::dict;
  std::string name{};
  Shape shape{};
  DType dtype = DType::uint8;
  Bytes data{};
  std::vector<Node> children{};
  int64_t dim = 0;
  // Empty, or one for each batch dimension of a dict, or one for the `dim` of a stack.
  std::vector<std::optional<std::string>> dim_names{};
  std::string text{};  // JSON, unless `is_pickled`
  bool is_pickled = false;
  bool is_metadata = false;  // a value of tensordict's MetaData class
};

// Writes tensordict's memmap directory, atomically replacing an earlier save. Refuses any other
// folder that is not empty. A tensor without data is saved as zeros. Thread-safe; saves to one path
// take turns.
void save(const Node& root, const Path& path, const SaveOptions& options = {});

// Maps a memmap directory, a store, a .tdz archive or a consolidated file. A pickled entry is an
// error unless `allow_pickle`, which returns its bytes unopened. Thread-safe.
// `warnings` receives what the user should hear about.
Node load(const Path& path, const LoadOptions& options = {}, bool allow_pickle = false,
          std::vector<std::string>* warnings = nullptr);

}  // namespace tdstore::core
