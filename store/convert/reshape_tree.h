// Choosing and restacking the entries of a tree. No tensor is read.
#pragma once

#include <set>

#include "store/convert/source.h"

namespace tdstore::convert {

// Every key and every group of keys.
std::set<Key> keys_in(const Node& root);

// Keeps what `keys` names, or everything, less `exclude`. A lazy stack is no level of keys.
void choose_keys(Node& root, const Keys& keys, const Keys& exclude, const Path& path);

// Turns each lazy stack along the first dimension into a plain group, if its members have the same
// keys. Tensors whose shapes differ become ragged.
void restack(Node& node);

// Gives this batch size to each group that has none.
void give_rows(Node& node, int64_t rows);

// Gives a tree without a batch size the first dimension that all of its tensors have, if they
// agree.
void infer_rows(Node& root);

}  // namespace tdstore::convert
