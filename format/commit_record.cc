#include "format/commit_record.h"

#include <cmath>
#include <cstring>

#include "format/checksum.h"

namespace tdstore::format {

Commit sealed(Commit commit) {
  commit.checksum = checksum(&commit, offsetof(Commit, checksum));
  return commit;
}

std::optional<Commit> parse_commit(std::span<const std::byte> slot) {
  Commit commit;
  if (slot.size() < sizeof(commit)) return std::nullopt;
  std::memcpy(&commit, slot.data(), sizeof(commit));
  const Commit expected = sealed(commit);
  const Window& window = commit.window;
  const auto in_range = [](int64_t value) { return value >= 0 && value <= kMaxRows; };
  const bool is_sound =
      (commit.magic == kCommitMagic || commit.magic == kCommitMagicWithFeatures) &&
      commit.checksum == expected.checksum && in_range(commit.sequence) &&
      in_range(commit.generation) && in_range(commit.time_us) && in_range(window.capacity) &&
      window.capacity > 0 && in_range(window.base) && in_range(window.head) &&
      window.base <= window.tail && window.tail <= window.head &&
      window.size() <= window.capacity && commit.largest_priority >= 1 &&
      std::isfinite(commit.largest_priority);
  return is_sound ? std::optional(commit) : std::nullopt;
}

}  // namespace tdstore::format
