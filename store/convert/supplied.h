// Keys whose items are neither mapped nor streamed, but asked for: of a Python library, or of the
// episodes that hold them.
#pragma once

#include "store/convert/source.h"

namespace tdstore::convert {

struct Supplier {
  std::function<Items(Positions)> read;  // which gives JPEG files undecoded
  Leaf::Origin origin = Leaf::Origin::plain;
};

// A node of which leaf_of() says `leaf`. A ragged one has `elements` in all, as far as is known.
Node supplied_node(const Leaf& leaf, std::function<Items(Positions)> read, int64_t elements = 0);
// Null for any other node.
const Supplier* supplier_of(const Node& node);
// The same key without its first `shift` items, and with `count` in all.
Node shifted(const Node& supplied, int64_t shift, int64_t count);
// A supplied tensor as a streamed one, for readers that take an item at a time.
Node as_streamed(const Node& supplied);

Items concatenate(std::vector<Items> parts);
// The pixels of items that are JPEG files.
Items decoded(const Leaf& leaf, const Items& files);

}  // namespace tdstore::convert
