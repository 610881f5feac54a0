#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cstring>

#include "format/checksum.h"
#include "format/commit_record.h"
#include "format/file_names.h"
#include "format/meta_json.h"
#include "format/schema_file.h"
#include "format/shape.h"
#include "format/stamp.h"
#include "tests/support/scratch.h"

namespace tdstore::format {
namespace {

template <class Property>
void expect_property(const Property& property) {
  const std::string parameters =
      "max_success=300 seed=" + std::to_string(testing::first_seed() + 1);
  ::setenv("RC_PARAMS", parameters.c_str(), 0);
  EXPECT_TRUE(rc::check(property));
}

std::string awkward_name() {
  return *rc::gen::container<std::string>(rc::gen::elementOf(std::string("a./\\% 20\t")));
}

TEST(FileNames, AreEscapedAsTensordictDoes) {
  EXPECT_EQ(escape_name("a/b c%é."), "a%2Fb%20c%25é.");
  EXPECT_EQ(escape_name(""), "%");
  EXPECT_EQ(escape_name(".."), "%2E%2E");
}

TEST(FileNames, NeverLeaveTheirFolderOrCollide) {
  expect_property([] {
    const std::string first = awkward_name();
    const std::string second = awkward_name();
    RC_ASSERT(is_safe_unescaped(escape_name(first), true));
    RC_ASSERT((escape_name(first) == escape_name(second)) == (first == second));
  });
}

TEST(Key, SurvivesTheCommandLinesSpelling) {
  EXPECT_EQ(Key::parse("next/reward"), (Key{"next", "reward"}));
  expect_property([] {
    const Key key{awkward_name(), awkward_name()};
    RC_ASSERT(Key::parse(key.to_string()) == key);
  });
}

TEST(Json, KeepsOrderBigIntegersAndNonFiniteNumbers) {
  const std::string text =
      R"({"z":[NaN,-Infinity,1.50,123456789012345678901234567890],"a":"NaN \"NaN\\","":{}})";
  EXPECT_EQ(Json::parse(text).dump(), text);
}

TEST(Json, RefusesWhatWouldBeMisread) {
  for (const char* text :
       {"", "{", R"({"a":1,"a":2})", "\"\xff\"", R"("\ud800")", "1 2", "1NaN", "-NaN", "NaN1"}) {
    EXPECT_THROW(Json::parse(text), Malformed) << text;
  }
  EXPECT_THROW(Json::parse(std::string(201, '[') + std::string(201, ']')), Malformed);
  for (const char* text : {"2.9", "\"2\"", "9223372036854775808", "NaN"})
    EXPECT_THROW(Json::parse(text).as_int(), Malformed) << text;
}

TEST(Shape, SizesAreCheckedForOverflow) {
  EXPECT_EQ(byte_size(DType::complex128, Shape{}), 16);
  EXPECT_EQ(byte_size(DType::float32, Shape{3, 0, 5}), 0);
  for (const Shape& shape :
       {Shape{-1}, Shape{0, 1LL << 40, 1LL << 40}, Shape{1LL << 32, 1LL << 32}, Shape(65, 1)}) {
    EXPECT_THROW(byte_size(DType::uint8, shape), Malformed);
  }
}

TEST(MetaJson, IsWrittenAsTensordictWritesIt) {
  const core::Node node{.shape = {4},
                        .children = {{.kind = core::Node::Kind::tensor,
                                      .name = "obs",
                                      .shape = {4, 3},
                                      .dtype = DType::float32},
                                     {.name = "next"}}};
  EXPECT_EQ(write_meta(node).dump(),
            R"({"obs":{"device":"cpu","shape":[4,3],"dtype":"torch.float32","is_nested":false},)"
            R"("next":{"type":"TensorDict"},"shape":[4],"device":"cpu",)"
            R"("_type":"<class 'tensordict._td.TensorDict'>"})");
}

// A change to these values would make every stored checksum wrong.
TEST(Checksum, IsPinned) {
  EXPECT_EQ(checksum(""), 0x2D06800538D394C2U);  // XXH3 of no bytes
  const std::array<std::byte, 8> zeros{};
  std::array<RowChecksum, 2> sums{};
  checksum_rows(zeros.data(), 4, 10, 2, sums.data(), 1);
  EXPECT_THAT(sums, ::testing::ElementsAre(0x86D239DDU, 0x16251FA5U));
}

TEST(Commit, AnyFlippedBitIsRefused) {
  const Commit commit = sealed({.sequence = 3, .window = {8, 0, 4, 12}});
  std::array<std::byte, sizeof(Commit)> bytes{};
  std::memcpy(bytes.data(), &commit, sizeof(commit));
  EXPECT_EQ(parse_commit(bytes)->window, commit.window);
  for (size_t bit = 0; bit < bytes.size() * 8; ++bit) {
    auto damaged = bytes;
    damaged[bit / 8] ^= std::byte{1} << (bit % 8);
    EXPECT_FALSE(parse_commit(damaged)) << bit;
  }
}

TEST(Stamp, KeepsTheWholeIdAndRefusesAnyFlippedBit) {
  for (const Stamp stamp : {Stamp{0, false}, Stamp{0, true}, Stamp{kMaxRows - 1, true}}) {
    const uint64_t word = stamp_word(stamp);
    EXPECT_EQ(parse_stamp(word), stamp);
    for (int bit = 0; bit < 64; ++bit) {
      EXPECT_FALSE(parse_stamp(word ^ uint64_t{1} << bit)) << bit;
      EXPECT_NE(word ^ uint64_t{1} << bit, kNoStamp);
    }
  }
  EXPECT_FALSE(parse_stamp(kNoStamp));
  EXPECT_FALSE(parse_stamp(~uint64_t{0}));
}

TEST(SchemaFile, AnyFlippedBitIsRefused) {
  const core::Schema schema{
      {.is_group = true}, {"next", 0, true}, {"obs", 1, false, DType::float16, {17}}};
  const SchemaFile file = write_schema(schema);
  uint64_t id = 0;
  EXPECT_EQ(parse_schema(file.text, id), schema);
  EXPECT_EQ(id, file.id);
  for (size_t bit = 0; bit < (file.text.size() - 1) * 8; ++bit) {
    std::string damaged = file.text;
    damaged[bit / 8] = static_cast<char>(damaged[bit / 8] ^ (1 << (bit % 8)));
    EXPECT_THROW(parse_schema(damaged, id), Malformed) << bit;
  }
}

}  // namespace
}  // namespace tdstore::format
