// Reading a store from end to end in bounded memory, checking rows against their checksums.
#pragma once

#include <vector>

#include "store/ring/read.h"

namespace tdstore::core {

struct Damage {
  size_t leaf;  // or past the leaves, for a mark
IdRange ids;
};

struct Chunk {
  IdRange ids;
  Batch batch;  // every key
  Bytes links{};  // null for foreign data
  std::vector<float> priorities{};
  // Rows whose priority or successor is damaged. They count as whole, and have the default priority.
  std::vector<Damage> damaged_marks{};
  // Rows below this were evicted before or during the copy. They are neither whole nor damaged.
  int64_t first_live = 0;
  int64_t rows_checked = 0;
  std::vector<Damage> damage{};
  std::vector<bool> is_whole{};
};

class Scanner {
 public:
  // The rows that a short or missing file lacks count as damaged.
  explicit Scanner(Session& session);

  int64_t chunk_rows() const { return chunk_rows_; }
  // What is wrong with files that lack rows of `window`.
  std::vector<Problem> file_problems(const Window& window) const;

  // Up to chunk_rows(), all written already. With `as_of`, they are as that reading saw them, or
  // BusyError is thrown.
  Chunk read(IdRange ids, const Reading* as_of = nullptr) const;

  std::optional<Key> key_of_leaf(size_t leaf) const;
  // For messages.
  std::string name_of_leaf(size_t leaf) const;

private:
  bool try_read(const Reading& reading, Chunk& chunk) const;
void read_marks(const Window& window, IdRange ids, Chunk& chunk) const;

  Session& session_;
  const WholeTable& table_;
  Selection with_checksums_;  // the leaves, the marks, and last the checksums, in the root's place
  int64_t chunk_rows_;
};

// Adds `ids` to the end of `ranges`, joining it to the last if they meet.
void extend_ranges(std::vector<IdRange>& ranges, IdRange ids);

}  // namespace tdstore::core
