// Items as JSON text, for JSON Lines and for the command line.
#pragma once

#include <limits>

#include "store/convert/source.h"

namespace tdstore::convert {

// False for the dtypes that are only bit patterns to us.
bool has_plain_values(DType dtype);

struct ValueStyle {
  bool is_json = true;      // otherwise it is for people: with spaces, and NaN without quotes
  bool is_strict = true;    // otherwise the JSON has NaN and the infinities without quotes
  bool is_rounded = false;  // to five digits
  // After this many elements of an item, "..." stands for the rest of each list.
  int64_t most_elements = std::numeric_limits<int64_t>::max();
};

// Steps through `items`, which must outlive it. Tensors are nested lists, with the fewest digits
// that give each element back. NaN and the infinities are strings, a complex number is a pair, and
// a dtype without plain values is a string of its bits.
class ItemWriter {
 public:
  ItemWriter(const Leaf& leaf, const Items& items, ValueStyle style = {})
      : leaf_(leaf), items_(items), style_(style) {}

  void append_next(std::string& out);

 private:
  void append_pieces(std::string& out, std::span<const int64_t> lists, ValueStyle& style);

  const Leaf& leaf_;
  const Items& items_;
  ValueStyle style_;
  int64_t next_ = 0;  // value or piece
  int64_t offset_ = 0;
};

// Nested lists of `shape`, each element of which is the JSON `value`.
std::string repeated(const std::string& value, std::span<const int64_t> shape);

void append_element(std::string& out, DType dtype, const std::byte* data,
                    const ValueStyle& style = {});

}  // namespace tdstore::convert
