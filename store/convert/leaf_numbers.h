// The numbers in a leaf, for statistics.
#pragma once

#include "format/shape.h"
#include "store/convert/source.h"
#include "store/schema/numbers.h"

namespace tdstore::convert {

inline bool holds_numbers(const Leaf& leaf) {
  return (leaf.form == Leaf::Form::dense || leaf.form == Leaf::Form::ragged) &&
         core::is_number(leaf.dtype);
}

// Which of `items` has that element of their data.
inline int64_t item_holding(const Leaf& leaf, const Items& items, int64_t element) {
  if (leaf.form == Leaf::Form::dense)
    return element / format::byte_size(DType::uint8, leaf.item_shape());
  int64_t piece = 0;
  while ((element -= format::byte_size(DType::uint8, items.piece_shape(leaf, piece))) >= 0) ++piece;
  return piece / leaf.pieces_in_item();
}

}  // namespace tdstore::convert
