// Data that keeps each episode apart, in a file or a group of loose arrays, as one run of rows.
#pragma once

#include "store/convert/source.h"

namespace tdstore::convert {

using Entries = std::vector<std::pair<Key, Node>>;

struct EpisodeTrees {
  std::vector<std::string> names;  // for messages
  // There may be more than a process can keep open, so each is opened again when it is read.
  std::function<Node(size_t episode)> open;
  bool are_files = false;
};

struct JoinedEpisodes {
  Entries entries;  // which are supplied. No read may run from one episode into the next.
  int64_t rows = 0;
  std::vector<int64_t> starts;
  std::vector<std::string> warnings;
};

// What an array becomes depends on its length in every episode:
//   one item for each step   a key, which is ragged if the episodes differ in its other dimensions
//   one item more            that key, and the same under "next"
//   a single value           a key that repeats it for each step
// Any other array is unreadable, and says why.
JoinedEpisodes join_episodes(EpisodeTrees trees);

}  // namespace tdstore::convert
