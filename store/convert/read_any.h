// Everything that is not a store, as a tree: the formats of store/tree, NumPy's .npy files, folders
// with a file for each episode, and the formats of libraries.h.
#pragma once

#include "store/convert/source.h"
#include "store/tree/tree_reader.h"

namespace tdstore::convert {

struct Tree {
  core::Foreign foreign;
  // Its arrays are loose, but their format says how many steps there are.
  bool has_known_steps = false;
  EpisodeList episodes{};
  bool is_joined = false;  // so no read may run from one episode into the next
};

Tree read_any(const Path& path, const core::ReadRequest& request);

// Opening some formats takes a pass over all of their files, and one conversion opens its source
// several times. While one of these lives, its thread remembers the last few such trees.
class RememberTrees {
 public:
  RememberTrees();
  RememberTrees(const RememberTrees&) = delete;
  RememberTrees& operator=(const RememberTrees&) = delete;
  ~RememberTrees();

 private:
  std::vector<std::pair<Path, Tree>> trees_;
};

}  // namespace tdstore::convert
