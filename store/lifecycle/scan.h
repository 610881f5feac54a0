// Reading a store from end to end in bounded memory, checking rows against their checksums.
#pragma once

#include <vector>

#include "store/rows/session.h"

namespace tdstore::core {

struct Damage {
  size_t leaf;  // or past the leaves, for a mark
  IdRange ids;
};

// One late table's share of a chunk.
struct LateChunk {
  std::vector<int64_t> ids{};  // of the rows that have a sound fill, in order
  Batch batch{};               // their late keys, if pieces are copied
  std::vector<int64_t> damaged{};
};

struct Chunk {
  // Some of the rows, as an append to another store takes them. Both borrow from the chunk.
  Rows rows_of(const WholeTable& table, IdRange some) const;
  Marks marks_of(IdRange some) const;
  // rows_of() for ids that ascend, and may have gaps.
  Rows rows_of(const WholeTable& table, std::span<const int64_t> some) const;

  bool has_damage_among(std::span<const int64_t> some) const;

  IdRange ids;
  Batch batch;                         // the keys that are not encoded
  std::vector<StoredColumn> stored{};  // the others, in order, if their pieces are copied
  Bytes links{};                       // null for foreign data
  std::vector<float> priorities{};
  std::vector<int64_t> hidden{};  // the ids of the hidden rows, in order
  std::vector<LateChunk> late{};  // by table. A row whose fill is damaged counts as whole
  // Rows below this were evicted before or during the copy. They are neither whole nor damaged.
  int64_t first_live = 0;
  int64_t rows_checked = 0;
  std::vector<Damage> damage{};
  std::vector<bool> is_whole{};
  // Rows whose priority, successor or stamp is damaged. They count as whole. A damaged priority is
  // the default one, and a damaged stamp hides its row.
  std::vector<Damage> damaged_marks{};
};

class Scanner {
 public:
  enum class Pieces : uint8_t {
    check_own,  // and pass over the late keys
    check,
    copy,
  };

  // The rows that a short or missing file lacks count as damaged.
  explicit Scanner(Session& session, Pieces pieces = Pieces::check);

  int64_t chunk_rows() const { return chunk_rows_; }
  // The end of a chunk that starts with `ids`, and that decodes to a bounded size.
  int64_t end_of_chunk(IdRange ids) const;
  // What is wrong with files that lack rows of `window`.
  std::vector<Problem> file_problems(const Window& window) const;

  // Reads up to chunk_rows() rows that have been written. With `as_of`, they are as that reading
  // saw them, or BusyError is thrown.
  Chunk read(IdRange ids, const Reading* as_of = nullptr) const;

  // Reads the rows oldest first, a chunk at a time.
  void for_each_chunk(IdRange ids, const Reading* as_of, const Progress& progress,
                      const std::function<void(const Chunk&)>& visit) const;
  // Throws CorruptError for a damaged row. A copy's new checksums must never vouch for one.
  void refuse_damage(const Chunk& chunk) const;

  std::optional<Key> key_of_leaf(size_t leaf) const;
  // For messages.
  std::string name_of_leaf(size_t leaf) const;

 private:
  // For each file, a flag for each row.
  using Flags = std::vector<std::vector<bool>>;

  bool try_read(const Reading& reading, Chunk& chunk) const;
  void compare_checksums(const Chunk& chunk, Flags& is_bad) const;
  void read_pieces(const Reading& reading, std::span<const int64_t> ids, Chunk& chunk,
                   Flags& is_bad) const;
  void read_marks(const Reading& reading, const Flags& is_bad, Chunk& chunk) const;
  bool read_fills(const Reading& reading, Chunk& chunk) const;
  void sum_up(const Flags& is_bad, Chunk& chunk) const;

  Session& session_;
  const WholeTable& table_;
  const Pieces pieces_;
  // As they lie in their files: the leaves, the marks, and last the checksums, in the root's place.
  Selection files_;
  int64_t chunk_rows_;
};

// Adds `ids` to the end of `ranges`, joining it to the last if they meet.
void extend_ranges(std::vector<IdRange>& ranges, IdRange ids);

}  // namespace tdstore::core
