// Encoded columns: a row holds references to pieces, which lie in segment files. See spec/store.md.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "tdstore/core/batch.h"

namespace tdstore::format {

// The bytes on disk. A piece of a ragged or value key is followed by its sizes, as int64s.
struct Reference {
  uint32_t rows_back;  // from this row's id to the segment's name
  uint32_t offset;
  uint32_t size : 31;  // as stored, and 0 for zeros
  uint32_t is_shared : 1;
  uint32_t hash;  // of the stored bytes
};
static_assert(sizeof(Reference) == 16);

// How an encoded key's rows divide into pieces.
struct Coding {
  explicit Coding(const core::Entry& entry);

  int64_t reference_bytes() const { return int64_t{sizeof(Reference)} + rank * 8; }
  // Decoded. None for sizes that are negative or past the limits.
  std::optional<int64_t> piece_bytes(const int64_t* sizes) const;
  // Of `count` pieces in a row, whose sizes are sound.
  int64_t bytes_of(const int64_t* sizes, int64_t count) const;

  // Whether a piece of `bytes` can take `stored` bytes in a segment.
  bool may_be_stored_in(int64_t stored, int64_t bytes) const;
  // Whether such a piece must be decoded, and not just copied.
  bool needs_decoding(int64_t stored, int64_t bytes) const {
    return stored > 0 && (jpeg || stored < bytes);
  }
  // Pieces may be shared only between keys for which this is the same.
  uint64_t codec_id() const;

  int64_t pieces;      // in each row
  int64_t rank;        // the sizes that each piece has; 0 if all are alike
  int64_t unit_bytes;  // of an element, or else of a piece
  bool is_shared;
  bool is_compressed;
  std::optional<core::JpegFrame> jpeg;
};

// Under .tdstore/.
std::string references_file(int64_t entry);
// A segment is named after the first row that could write to it.
std::string segment_file(int64_t first_id);
std::optional<int64_t> parse_segment_file(std::string_view name);

// A value is one of these bytes and then its own. No bytes at all are None.
inline constexpr char kTextTag = 's';
inline constexpr char kBytesTag = 'b';
inline constexpr char kJsonTag = 'j';

// Throws Malformed.
void check_value(std::string_view value);

// Steps through values that lie back to back.
struct ValueCursor {
  // Nested lists with one value for each element of `shape`. JSON has no bytes, so those appear as
  // {"bytes": "<in hexadecimal>"}. Throws Malformed.
  std::string next_as_json(std::span<const int64_t> shape);

  const char* data;
  const int64_t* sizes;
  bool met_bytes = false;
};

struct Json;
// The stored form of a JSON value.
std::string value_of_json(const Json& json);

// The ragged or value entry as a node, with the batch size `shape`. Without `sizes` it has no data.
core::Node variable_node(const core::Entry& entry, Shape shape, const core::Bytes& data,
                         const core::Bytes& sizes);

}  // namespace tdstore::format
