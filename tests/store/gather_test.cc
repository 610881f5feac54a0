// The copies that are specialised by width and by runs, against the plain ones.

#include "store/memory/gather.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "store/memory/copy_short.h"

namespace tdstore::core {
namespace {

std::vector<std::byte> random_bytes(int64_t count, std::mt19937_64& random) {
  std::vector<std::byte> bytes(count);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
  return bytes;
}

TEST(Gather, GivesTheSameRowsForAnyWidthAndAnyMixOfRuns) {
  constexpr int64_t kSlots = 200;
  std::mt19937_64 random(1);
  for (int64_t width = 0; width < 300; ++width) {
    const std::vector<std::byte> source = random_bytes(kSlots * width, random);
    for (const uint64_t longest_run : {1, 4, 8, 40, 1000}) {
      std::vector<int64_t> slots;
      std::vector<std::byte> expected;
      int64_t slot = 0;
      for (uint64_t left = random() % 150; left > 0; --left) {
        slot =
            (random() % longest_run == 0 ? static_cast<int64_t>(random() >> 1) : slot + 1) % kSlots;
        slots.push_back(slot);
        expected.insert(expected.end(), source.begin() + slot * width,
                        source.begin() + (slot + 1) * width);
      }
      std::vector<std::byte> first(expected.size());
      std::vector<std::byte> second(expected.size());
      gather(std::vector<GatherColumn>{{source.data(), first.data(), width},
                                       {nullptr, nullptr, 0},
                                       {source.data(), second.data(), width}},
             slots);
      ASSERT_TRUE(first == expected && second == expected) << width << " " << longest_run;
    }
  }
}

TEST(Gather, SharesALargeCopyOfUnlikeColumnsAmongTasks) {
  constexpr int64_t kSlots = 100;
  std::mt19937_64 random(1);
  std::vector<int64_t> slots(5000);
  for (int64_t& slot : slots) slot = static_cast<int64_t>(random() % kSlots);
  const std::vector<std::byte> source = random_bytes(kSlots * 700, random);
  std::vector<std::vector<std::byte>> outs;
  std::vector<GatherColumn> columns;
  for (const int64_t width : {1, 700, 0, 68})
    columns.push_back({source.data(), outs.emplace_back(slots.size() * width).data(), width});
  gather(columns, slots);
  for (size_t i = 0; i < columns.size(); ++i) {
    const int64_t width = columns[i].row_bytes;
    std::vector<std::byte> expected;
    for (const int64_t slot : slots)
      std::copy_n(source.begin() + slot * width, width, std::back_inserter(expected));
    EXPECT_TRUE(outs[i] == expected) << width;
  }
}

TEST(ShortCopies, CoverEveryByteAndNoOther) {
  std::mt19937_64 random(1);
  for (int64_t bytes = 0; bytes <= kShortCopyBytes; ++bytes) {
    const std::vector<std::byte> source = random_bytes(bytes, random);
    std::vector<std::byte> out(bytes + 2);
    copy_short(out.data() + 1, source.data(), bytes);
    ASSERT_TRUE(std::ranges::equal(source, std::span(out).subspan(1, bytes)));
    ASSERT_TRUE(out.front() == std::byte{0} && out.back() == std::byte{0});
    ASSERT_TRUE(is_equal_short(out.data() + 1, source.data(), bytes));
    for (std::byte& byte : std::span(out).subspan(1, bytes)) {
      byte = ~byte;
      ASSERT_FALSE(is_equal_short(out.data() + 1, source.data(), bytes));
      byte = ~byte;
    }
  }
}

}  // namespace
}  // namespace tdstore::core
