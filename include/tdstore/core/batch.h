// Rows on their way into and out of the engine. Both directions are flat lists in depth-first
// order: the root group comes first, and each item names its parent by position.
//
// Like all of namespace tdstore::core, this may change in any release. See docs/cpp.md.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tdstore/core/tree.h"

namespace tdstore::core {

// One item of a write. It borrows its name, shape and data until the call returns.
struct Field {
  enum class Kind : uint8_t {
    group,        // a TensorDict, whose batch size is `shape`
    plain_group,  // a mapping with no batch size of its own
    tensor,
    number,  // a scalar literal: a float64 one makes a float32 column, as in torch
    // One piece for each element of `shape`, back to back in `data`, each with `rank` sizes.
    ragged,
    values,  // of uint8 and rank 1: 's' and UTF-8, 'b' and bytes, 'j' and JSON, or nothing for None
    other,   // cannot be stored, though it can be excluded; `what` describes it
  };

  std::string_view name{};
  int32_t parent = 0;
  Kind kind = Kind::tensor;
  DType dtype = DType::uint8;
  std::span<const int64_t> shape{};
  const void* data = nullptr;  // in C order
  std::string_view what{};
  const int64_t* sizes = nullptr;
  int32_t rank = 0;
  bool is_literal = false;            // ragged numbers that make a column as `number` does
  bool needs_no_declaration = false;  // ragged, though not named in Encodings
};
using Fields = std::span<const Field>;

// One frame of a JPEG key. A row holds one frame, or several back to back.
struct JpegFrame {
  bool operator==(const JpegFrame&) const = default;
  int64_t bytes() const { return int64_t{height} * width * channels; }

  int32_t quality = 0;  // of the frames that the store encodes
  int32_t height = 0;
  int32_t width = 0;
  int32_t channels = 0;
  bool channels_first = false;
};

struct Entry {
  // A row of the last two has a piece for each element of `shape`, as in a Field.
  enum class Kind : uint8_t { dense, ragged, value };

  bool operator==(const Entry&) const = default;
  bool is_variable() const { return kind != Kind::dense; }
  bool is_encoded() const { return is_variable() || dedup || compress || jpeg; }

  std::string name{};
  int32_t parent = 0;
  bool is_group = false;
  DType dtype = DType::uint8;
  Shape shape{};  // of one row; for a group, one row's batch size
  Kind kind = Kind::dense;
  int32_t rank = 0;
  int64_t frames = 1;
  bool dedup = false;
  bool compress = false;
  bool is_scratch = false;
  std::optional<JpegFrame> jpeg{};
};
using Schema = std::vector<Entry>;

Key key_of(const Schema& schema, size_t index);

// Rows that were read. Each column owns its memory and may outlive the batch and the store.
struct Batch {
  std::shared_ptr<const Schema> schema;  // usually the same object for the same keys
  int64_t rows = 0;
  std::vector<Bytes> columns;  // one for each entry; null for groups
  // For each ragged or value entry, its pieces' sizes as int64s. Empty if there is none.
  std::vector<Bytes> sizes{};
};

// What a read decodes. A key that it leaves encoded comes as bytes values, one for each frame.
enum class Decode : uint8_t {
  all,
  all_but_jpeg,
  all_but_frames,  // also leaves dense keys that are compressed with zstd, for decode_frames()
};

// Decodes `count` frames of such a key, which `stored` describes as the store's schema does. They
// lie back to back in `values`, with `sizes`. Throws CorruptError.
Bytes decode_frames(const Entry& stored, const std::byte* values, const int64_t* sizes,
                    int64_t count);

// Gives the memory of one column of a batch, aligned to 16 bytes. It runs on the calling thread.
using Allocator = std::function<Bytes(int64_t size)>;

// The same rows as a tree, without a copy.
Node to_tree(const Batch& batch);

}  // namespace tdstore::core
