#include "tests/support/rows.h"

#include <algorithm>
#include <numeric>
#include <span>
#include <stdexcept>

namespace tdstore::testing {
namespace {

constexpr int64_t kSmallBytes = 3;

// Never zero for every byte of a row, so a hole in a file does not pass for data.
uint8_t byte_of(int64_t value, int64_t offset) {
  const uint64_t mixed = static_cast<uint64_t>(value + 1) * 0x9E3779B97F4A7C15;
  return static_cast<uint8_t>((mixed >> (56 - offset % 7 * 8)) + offset + 1);
}

std::vector<uint8_t> bytes_for(const std::vector<int64_t>& values, int64_t width) {
  std::vector<uint8_t> bytes;
  bytes.reserve(values.size() * width);
  for (const int64_t value : values) {
    for (int64_t offset = 0; offset < width; ++offset) bytes.push_back(byte_of(value, offset));
  }
  return bytes;
}

size_t index_of(const core::Batch& batch, std::string_view name) {
  const auto found = std::ranges::find(*batch.schema, name, &core::Entry::name);
  if (found == batch.schema->end())
    throw std::logic_error("a key is missing: " + std::string(name));
  return found - batch.schema->begin();
}

}  // namespace

TestRows::TestRows(std::vector<int64_t> values, int64_t wide_bytes)
    : values_(std::move(values)),
      wide_(bytes_for(values_, wide_bytes)),
      small_(bytes_for(values_, kSmallBytes)),
      value_shape_{std::ssize(values_)},
      wide_shape_{std::ssize(values_), wide_bytes},
      small_shape_{std::ssize(values_), kSmallBytes} {
  if (wide_bytes == kWithEncodedKeys) encoded_.emplace(values_);
}

Encodings TestRows::encodings_for(int64_t wide_bytes) {
  return wide_bytes == kWithEncodedKeys ? EncodedKeys::encodings() : Encodings();
}

TestRows TestRows::range(int64_t first, int64_t count, int64_t wide_bytes) {
  return TestRows(count_from(first, count), wide_bytes);
}

std::vector<core::Field> TestRows::batch() const {
  std::vector<core::Field> all = fields(0, 0);
  if (encoded_) encoded_->add_to(all, false);
  return all;
}

std::vector<core::Field> TestRows::row(int64_t index) const {
  std::vector<core::Field> all = fields(index, 1);
  if (encoded_) encoded_->add_to(all, true);
  return all;
}

std::vector<core::Field> TestRows::fields(int64_t first_row, size_t first_dimension) const {
  using Kind = core::Field::Kind;
  const auto shape = [&](const Shape& whole) { return std::span(whole).subspan(first_dimension); };
  return {{.kind = Kind::group, .shape = shape(value_shape_)},
          {"value", 0, Kind::tensor, DType::int64, shape(value_shape_), values_.data() + first_row},
          {"wide", 0, Kind::tensor, DType::uint8, shape(wide_shape_),
           wide_.data() + first_row * wide_shape_[1]},
          {.name = "next", .kind = Kind::plain_group},
          {"small", 3, Kind::tensor, DType::uint8, shape(small_shape_),
           small_.data() + first_row * kSmallBytes}};
}

std::vector<int64_t> values_of(const core::Batch& batch) {
  EncodedKeys::check(batch);
  const auto* first =
      reinterpret_cast<const int64_t*>(batch.columns[index_of(batch, "value")].get());
  std::vector<int64_t> values(first, first + batch.rows);
  for (const std::string name : {"wide", "small"}) {
    const size_t index = index_of(batch, name);
    const int64_t width = (*batch.schema)[index].shape[0];
    const std::vector<uint8_t> expected = bytes_for(values, width);
    const auto wrong = std::mismatch(expected.begin(), expected.end(),
                                     reinterpret_cast<const uint8_t*>(batch.columns[index].get()))
                           .first;
    if (wrong != expected.end()) {
      throw std::logic_error("torn row: " + name + " does not match the value " +
                             std::to_string(values[(wrong - expected.begin()) / width]));
    }
  }
  return values;
}

std::vector<int64_t> values_of(const core::Store& store) {
  return store.schema() ? values_of(store.slice({})) : std::vector<int64_t>();
}

std::vector<int64_t> count_from(int64_t first, int64_t count) {
  std::vector<int64_t> values(count);
  std::iota(values.begin(), values.end(), first);
  return values;
}

}  // namespace tdstore::testing
