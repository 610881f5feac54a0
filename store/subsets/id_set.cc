#include "store/subsets/id_set.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "format/golden_ratio.h"
#include "format/mix_bits.h"

namespace tdstore::core {
namespace {

constexpr uint64_t kEachByte = 0x0101010101010101;

uint64_t bits_below(int64_t id) { return (uint64_t{1} << (id & 63)) - 1; }

// For each byte and each rank, the place of the bit that has `rank` set bits below it.
constexpr auto kPlaceInByte = [] {
  std::array<std::array<uint8_t, 8>, 256> places{};
  for (unsigned byte = 0; byte < 256; ++byte) {
    for (unsigned rest = byte, rank = 0; rest != 0; rest &= rest - 1)
      places[byte][rank++] = std::countr_zero(rest);
  }
  return places;
}();

// The same for a word. It has no branch, since the ranks of a batch are random.
int64_t place_in_word(uint64_t word, uint64_t rank) {
  uint64_t sums = word - (word >> 1 & 0x55 * kEachByte);
  sums = (sums & 0x33 * kEachByte) + (sums >> 2 & 0x33 * kEachByte);
  sums = ((sums + (sums >> 4)) & 0x0F * kEachByte) * kEachByte;  // byte i counts bytes 0 to i
  const uint64_t passed = ((rank * kEachByte | 0x80 * kEachByte) - sums) >> 7 & kEachByte;
  const uint64_t shift = (passed * kEachByte >> 56) * 8;
  return static_cast<int64_t>(shift) +
         kPlaceInByte[word >> shift & 0xFF][rank - (sums << 8 >> shift & 0xFF)];
}

}  // namespace

void IdSet::keep_listed(int64_t id, bool is_in) {
  const auto first = listed_.begin() + unlisted_;
  const auto place =
      id > listed_.back() ? listed_.end() : std::lower_bound(first, listed_.end(), id);
  if (!is_in && place == first) {
    if (++unlisted_ <= std::ssize(listed_) / 2) return;
    listed_.erase(listed_.begin(), first + 1);
    unlisted_ = 0;
    return;
  }
  moves_earned_ -= listed_.end() - place;
  if (moves_earned_ < 0 || !is_sparse()) {
    listed_ = std::vector<int64_t>();
  } else if (is_in) {
    listed_.insert(place, id);
  } else {
    listed_.erase(place);
  }
}

// Of the word that holds `id`.
void IdSet::store_word(int64_t id, uint64_t bits) {
  const size_t word = word_of(id);
  uint64_t changed = std::exchange(words_[word], bits) ^ bits;
  if (changed == 0) return;
  for (; changed != 0 && !listed_.empty(); changed &= changed - 1) {
    const int place = std::countr_zero(changed);
    keep_listed((id & ~63) + place, (bits >> place & 1) != 0);
  }
  const int64_t more = std::popcount(bits) - counts_[words_.size() + word];
  for (size_t node = words_.size() + word; node > 0; node /= 2) counts_[node] += more;
}

void IdSet::grow(int64_t words) {
  std::vector<uint64_t> larger(std::bit_ceil<uint64_t>(words));
  std::vector<int64_t> counts(2 * larger.size());
  for (int64_t id = range_.start & ~63; id < range_.stop; id += 64) {
    const size_t word = static_cast<size_t>(id >> 6) & (larger.size() - 1);
    larger[word] = words_[word_of(id)];
    counts[larger.size() + word] = std::popcount(larger[word]);
  }
  for (size_t node = larger.size() - 1; node > 0; --node)
    counts[node] = counts[2 * node] + counts[2 * node + 1];
  words_ = std::move(larger);
  counts_ = std::move(counts);
}

void IdSet::slide_to(IdRange range) {
  const int64_t dropped = std::min(range.start, range_.stop);
  for (int64_t id = range_.start; id < dropped; id = (id | 63) + 1)
    store_word(id, (id | 63) < dropped ? 0 : words_[word_of(id)] & ~bits_below(dropped));
  range_ = {range.start, std::max(range.start, range_.stop)};
  const int64_t words = (range.stop >> 6) - (range.start >> 6) + 1;
  if (words > std::ssize(words_)) grow(words);
  range_ = range;
}

bool IdSet::set(int64_t id, bool is_in) {
  if (contains(id) == is_in) return false;
  store_word(id, words_[word_of(id)] ^ uint64_t{1} << (id & 63));
  return true;
}

void IdSet::set(int64_t first, std::span<const uint8_t> flags) {
  while (!flags.empty()) {
    const size_t count = std::min<size_t>(64 - (first & 63), flags.size());
    uint64_t bits = 0;
    for (size_t i = count; i-- > 0;) bits = 2 * bits + static_cast<uint64_t>(flags[i] != 0);
    const uint64_t mask = ~uint64_t{0} >> (64 - count) << (first & 63);
    store_word(first, (words_[word_of(first)] & ~mask) | bits << (first & 63));
    first += static_cast<int64_t>(count);
    flags = flags.subspan(count);
  }
}

int64_t IdSet::count_before_word(size_t word) const {
  int64_t count = 0;
  for (size_t node = words_.size() + word; node > 1; node /= 2)
    count += node % 2 == 1 ? counts_[node - 1] : 0;
  return count;
}

int64_t IdSet::count_below(int64_t id) const {
  if (id <= range_.start) return 0;
  if (id >= range_.stop) return size();
  const size_t first = word_of(range_.start);
  const size_t word = word_of(id);
  return count_before_word(word) - count_before_word(first) + (word < first ? size() : 0) +
         std::popcount(words_[word] & bits_below(id));
}

int64_t IdSet::at(int64_t position) const {
  select({&position, 1});
  return position;
}

void IdSet::select(std::span<int64_t> positions) const {
  // One trip down the tree takes as long as moving this many listed ids, or as listing two.
  constexpr int64_t kMovesForSelect = 128;
  constexpr int64_t kMostMovesEarned = 1 << 18;
  if (listed_.empty() && is_sparse()) {
    selected_from_tree_ += std::ssize(positions);
    if (selected_from_tree_ > size() / 2) {
      listed_ = list(range_);
      unlisted_ = moves_earned_ = selected_from_tree_ = 0;
    }
  }
  moves_earned_ =
      std::min(moves_earned_ + kMovesForSelect * std::ssize(positions), kMostMovesEarned);
  if (listed_.empty()) return select_in_tree(positions);
  const int64_t* listed = listed_.data() + unlisted_;
  for (int64_t& position : positions) position = listed[position];
}

// Several positions go down the tree together, so that their loads overlap.
void IdSet::select_in_tree(std::span<int64_t> positions) const {
  constexpr size_t kTogether = 64;
  const size_t words = words_.size();
  const size_t first_word = word_of(range_.start);
  const int64_t wrapped = count_before_word(first_word);
  const int64_t total = size();
  const int64_t first_id = range_.start & ~63;
  const int64_t* counts = counts_.data();
  std::array<size_t, kTogether> nodes;  // NOLINT(*-member-init)
  for (size_t first = 0; first < positions.size(); first += kTogether) {
    int64_t* ranks = positions.data() + first;
    const size_t count = std::min(kTogether, positions.size() - first);
    for (size_t i = 0; i < count; ++i) {
      ranks[i] += wrapped - (ranks[i] + wrapped >= total ? total : 0);
      nodes[i] = 1;
    }
    for (size_t level = 1; level < words; level *= 2) {
      for (size_t i = 0; i < count; ++i) {
        const int64_t left = counts[2 * nodes[i]];
        const int64_t goes_right = (left - 1 - ranks[i]) >> 63;  // all ones, or zero
        ranks[i] -= left & goes_right;
        nodes[i] = 2 * nodes[i] - goes_right;
      }
    }
    for (size_t i = 0; i < count; ++i) {
      const size_t word = nodes[i] - words;
      ranks[i] = first_id + static_cast<int64_t>((word - first_word) & (words - 1)) * 64 +
                 place_in_word(words_[word], ranks[i]);
    }
  }
}

std::vector<int64_t> IdSet::list(IdRange within, int64_t most) const {
  const int64_t first = count_below(within.start);
  const int64_t count = std::max<int64_t>(std::min(count_below(within.stop) - first, most), 0);
  std::vector<int64_t> ids;
  ids.reserve(count);
  constexpr int kMostEmptyWords = 32;  // after these, the tree finds the next id sooner
  int empty_words = 0;
  for (int64_t id = std::max(within.start, range_.start); std::ssize(ids) < count;) {
    uint64_t bits = words_[word_of(id)] & ~bits_below(id);
    empty_words = bits == 0 ? empty_words + 1 : 0;
    if (empty_words > kMostEmptyWords) {
      id = first + std::ssize(ids);
      select_in_tree({&id, 1});
      continue;
    }
    for (; bits != 0 && std::ssize(ids) < count; bits &= bits - 1)
      ids.push_back((id & ~63) + std::countr_zero(bits));
    id = (id | 63) + 1;
  }
  return ids;
}

uint64_t IdSet::digest() const {
  uint64_t digest = 0;
  for (int64_t id = range_.start & ~63; id < range_.stop; id += 64) {
    if (const uint64_t bits = words_[word_of(id)]; bits != 0)
      digest = format::mix_bits(format::mix_bits(digest + id + format::kGoldenRatio) ^ bits);
  }
  return digest;
}

}  // namespace tdstore::core
