// A stamp: one checked word that says something of one row. See spec/store.md.
#pragma once

#include <cstdint>
#include <optional>

namespace tdstore::format {

// It has the row's whole id, so the stamp that an earlier row left in a slot never passes for that
// of a later one.
struct Stamp {
  bool operator==(const Stamp&) const = default;

  int64_t id = 0;  // below kMaxRows
  bool flag = false;
};

// What a slot holds until it is first stamped. No stamp has this word.
inline constexpr uint64_t kNoStamp = 0;

constexpr uint64_t stamp_word(Stamp stamp) {
  const uint64_t bits = static_cast<uint64_t>(stamp.id) << 1 | (stamp.flag ? 1 : 0);
  uint64_t check = bits ^ (bits >> 32);
  check ^= check >> 16;
  check ^= check >> 8;
  return bits << 8 | ((check ^ 0xA5) & 0xFF);
}

// Gives nothing for kNoStamp, and for a word that is damaged.
constexpr std::optional<Stamp> parse_stamp(uint64_t word) {
  const Stamp stamp{static_cast<int64_t>(word >> 9), (word >> 8 & 1) != 0};
  return word == stamp_word(stamp) ? std::optional(stamp) : std::nullopt;
}

}  // namespace tdstore::format
