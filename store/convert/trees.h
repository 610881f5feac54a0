// Formats other than a store, each read as a tree whose tensors are mapped or streamed.
#pragma once

#include <optional>

#include "format/torchrl_checkpoint.h"
#include "store/convert/source.h"
#include "store/tree/source.h"

namespace tdstore::convert {

struct Tree {
  core::Description description;
  int64_t first_slot = 0;  // where in its tensors a wrapped ring's oldest row is
  int64_t environments = 0;
  Attrs attrs{};
  int64_t first_id = 0;
  // By slot, of which each environment of each row has one.
  std::optional<format::CheckpointPriorities> priorities{};
  int64_t first_priority = 0;  // the oldest row's place among them, in rows
};

// Anything but a store. `keys` is a hint: entries outside it may be left unread.
Tree read_tree(const Path& path, const Keys& keys);

// A .npz archive or a safetensors file. None for anything else.
std::optional<Tree> read_flat_file(const Path& path);

// Whether `path` is a checkpoint in TorchRL's flat or nested form.
bool is_compact_checkpoint(const Path& path);
Tree read_compact_checkpoint(const Path& path);

// Adds what the writer and the sampler of the checkpoint at `path` saved. `cursor` is the slot that
// would be written next.
void add_buffer_state(Tree& tree, const Path& path, int64_t cursor);

// Makes groups for the keys' prefixes. Throws format::Malformed if two keys collide.
Node nest(std::vector<std::pair<Key, Node>> leaves);

// Keeps what `keys` names, or everything, less `exclude`. A lazy stack is no level of keys.
void choose_keys(Node& root, const Keys& keys, const Keys& exclude, const Path& path);

// Turns each lazy stack along the first dimension into a plain group, if its members have the same
// keys. Tensors whose shapes differ become ragged.
void restack(Node& node);

// Gives a tree without a batch size the first dimension that all of its tensors have, if they
// agree.
void infer_rows(Node& root);

}  // namespace tdstore::convert
