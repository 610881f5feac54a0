#include "tests/support/encoded_keys.h"

#include <algorithm>
#include <stdexcept>

namespace tdstore::testing {
namespace {

constexpr int64_t kFrameBytes = 900;

// One in three does not compress.
std::string pattern(int64_t origin, int64_t size) {
  std::string bytes;
  auto state = static_cast<uint64_t>(origin);
  while (std::ssize(bytes) < size) {
    state = state * 6364136223846793005 + 1442695040888963407;
    bytes.append(origin % 3 == 0 ? 1 : 30, static_cast<char>(state >> 56));
  }
  bytes.resize(size);
  return bytes;
}

// Two flat blocks of 8 by 8 pixels, which JPEG keeps exactly at its best quality.
std::string flat_blocks(int64_t origin) {
  std::string pixels;
  for (int line = 0; line < 8; ++line)
    pixels.append(8, static_cast<char>(origin)).append(8, static_cast<char>(origin >> 8));
  return pixels;
}

}  // namespace

EncodedKeys::EncodedKeys(std::vector<int64_t> origins)
    : origins_(std::move(origins)),
      shape_{std::ssize(origins_)},
      frames_shape_{shape_[0], 2, kFrameBytes},
      camera_shape_{shape_[0], 2, 8, 16} {
  for (const int64_t origin : origins_) {
    frames_ += origin == 0 ? std::string(2 * kFrameBytes, '\0')
                           : pattern(origin, kFrameBytes) + pattern(origin + 1, kFrameBytes);
    camera_ += flat_blocks(origin) + flat_blocks(origin == 0 ? 0 : origin + 1);
    tokens_ += pattern(origin, token_sizes_.emplace_back(origin % 5 * 1500));
    const std::string text = origin % 4 == 0 ? "" : "srow " + std::to_string(origin);
    text_sizes_.push_back(std::ssize(text));
    text_ += text;
  }
}

Encodings EncodedKeys::encodings() {
  Encodings encodings{.ragged = {"tokens"}, .frame_stack = {{"frames", 2}}, .compress = {"frames"}};
  if (has_camera) {
    encodings.frame_stack["camera"] = 2;
    encodings.jpeg["camera"] = 100;
  }
  return encodings;
}

void EncodedKeys::add_to(std::vector<core::Field>& fields, bool one_row) const {
  using Kind = core::Field::Kind;
  const auto shape = std::span(shape_).subspan(one_row ? 1 : 0);
  fields.push_back({"origin", 0, Kind::tensor, DType::int64, shape, origins_.data()});
  fields.push_back({"frames", 0, Kind::tensor, DType::uint8,
                    std::span(frames_shape_).subspan(one_row ? 1 : 0), frames_.data()});
  fields.push_back(
      {"tokens", 0, Kind::ragged, DType::uint8, shape, tokens_.data(), "", token_sizes_.data(), 1});
  fields.push_back(
      {"text", 0, Kind::values, DType::uint8, shape, text_.data(), "", text_sizes_.data(), 1});
  if (has_camera) {
    fields.push_back({"camera", 0, Kind::tensor, DType::uint8,
                      std::span(camera_shape_).subspan(one_row ? 1 : 0), camera_.data()});
  }
}

void EncodedKeys::check(const core::Batch& batch) {
  const auto position = [&](std::string_view name) {
    return std::ranges::find(*batch.schema, name, &core::Entry::name) - batch.schema->begin();
  };
  if (batch.sizes.empty() || position("origin") == std::ssize(*batch.schema)) return;
  const auto numbers = [&](const core::Bytes& bytes) {
    const auto* first = reinterpret_cast<const int64_t*>(bytes.get());
    return std::vector(first, first + batch.rows);
  };
  const auto holds = [&](std::string_view name, const std::string& bytes) {
    return std::string_view(reinterpret_cast<const char*>(batch.columns.at(position(name)).get()),
                            bytes.size()) == bytes;
  };
  const EncodedKeys expected(numbers(batch.columns.at(position("origin"))));
  if (numbers(batch.sizes.at(position("tokens"))) != expected.token_sizes_ ||
      numbers(batch.sizes.at(position("text"))) != expected.text_sizes_ ||
      !holds("frames", expected.frames_) || !holds("tokens", expected.tokens_) ||
      !holds("text", expected.text_) || (has_camera && !holds("camera", expected.camera_)))
    throw std::logic_error("torn row: an encoded key does not match its origin");
}

}  // namespace tdstore::testing
