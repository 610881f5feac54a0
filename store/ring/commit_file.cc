#include "store/ring/commit_file.h"

#include <array>

#include "store/os/process.h"

namespace tdstore::core {

std::optional<Commit> CommitFile::read_copy(int64_t offset) const {
  std::array<std::byte, sizeof(Commit)> bytes{};
  file_->file().read(offset, bytes.data(), bytes.size());
  return format::parse_commit(bytes);
}

Commit CommitFile::read() const {
  // A writer changes one copy at a time, but a slow read could overlap both changes.
  for (int attempt = 0; attempt < 3; ++attempt) {
    const std::optional<Commit> first = read_copy(0);
    const std::optional<Commit> second = read_copy(format::kCommitSlotBytes);
    if (second && (!first || second->sequence > first->sequence)) return *second;
    if (first) return *first;
  }
  fail<CorruptError>("{} is damaged in both of its copies; restore the store from a snapshot",
                     quote(file_->file().path()));
}

void CommitFile::sync() const {
  if (home_.is_durable()) file_->file().sync();
}

// Both copies get the record, so that damage to one never brings back an older record. The copy
// that is behind is written first, so that a torn write leaves the newest finished record whole.
void CommitFile::write_both_copies(const Commit& commit) const {
  std::array<std::pair<int64_t, int64_t>, 2> copies{{{-1, 0}, {-1, format::kCommitSlotBytes}}};
  for (auto& [sequence, offset] : copies) {
    if (const std::optional<Commit> found = read_copy(offset)) sequence = found->sequence;
  }
  // The copy that is ahead may come from a writer that died before its sync.
  if (copies[0].first != copies[1].first) sync();
  if (copies[1] < copies[0]) std::swap(copies[0], copies[1]);
  for (const auto& [sequence, offset] : copies) {
    file_->file().write(offset, &commit, sizeof(commit));
    sync();
  }
}

Commit CommitFile::write(Commit next) const {
  ++next.sequence;
  next.directory_id = home_.directory_id;
  next.time_us = os::wall_clock_us();
  next = format::sealed(next);
  write_both_copies(next);
  return next;
}

void CommitFile::finish_writing(const Commit& commit) const {
  sync();
  write_both_copies(commit);
}

}  // namespace tdstore::core
