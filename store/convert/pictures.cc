#include "store/convert/pictures.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "format/shape.h"
#include "store/schema/numbers.h"
#include "store/stats/summary.h"

namespace tdstore::convert {
namespace {

constexpr int64_t kSmallestImage = 5;
constexpr Rgb kNotFiniteColour{255, 0, 255};

// From 0 to 255, or -1 for a value that is not finite.
int16_t level_of(double value, Brightness range) {
  if (!std::isfinite(value)) return -1;
  const double level = (value / 2 - range.black / 2) / (range.white / 2 - range.black / 2);
  return static_cast<int16_t>(std::lround(255 * std::clamp(level, 0.0, 1.0)));
}

std::vector<int16_t> levels_of(DType dtype, const std::byte* data, int64_t count,
                               Brightness range) {
  std::vector<double> values(count);
  core::to_doubles(dtype, data, values);
  std::vector<int16_t> levels(count);
  std::ranges::transform(values, levels.begin(),
                         [&](double value) { return level_of(value, range); });
  return levels;
}

template <class LevelAt>
std::vector<Rgb> paint_frames(const ImageLayout& image, const LevelAt& level_at) {
  const int64_t area = image.height * image.width;
  const int64_t pixel_step = image.channels_last ? image.channels : 1;
  const int64_t channel_step = !image.is_colour ? 0 : image.channels_last ? 1 : area;
  std::vector<Rgb> pixels(image.pixels());
  for (int64_t frame = 0; frame < image.frames; ++frame) {
    for (int64_t pixel = 0; pixel < area; ++pixel) {
      const int64_t first = frame * area * image.channels + pixel * pixel_step;
      const int red = level_at(first);
      const int green = level_at(first + channel_step);
      const int blue = level_at(first + 2 * channel_step);
      pixels[frame * area + pixel] =
          (red | green | blue) < 0 ? kNotFiniteColour
                                   : Rgb{static_cast<uint8_t>(red), static_cast<uint8_t>(green),
                                         static_cast<uint8_t>(blue)};
    }
  }
  return pixels;
}

}  // namespace

std::optional<ImageLayout> ImageLayout::of(const Leaf& leaf, bool is_named) {
  if (leaf.form != Leaf::Form::dense || !core::is_real(leaf.dtype)) return std::nullopt;
  const std::span<const int64_t> shape = leaf.by_row ? leaf.item_shape() : leaf.shape;
  const size_t rank = shape.size();
  const int64_t elements = format::byte_size(DType::uint8, shape);
  if (rank < 2 || elements == 0) return std::nullopt;
  ImageLayout layout{.height = shape[rank - 2], .width = shape[rank - 1]};
  if (rank > 2 && (layout.width == 1 || layout.width == 3 || layout.width == 4)) {
    layout = {1, shape[rank - 3], shape[rank - 2], layout.width > 1, layout.width};
  } else if (rank > 2 && shape[rank - 3] == 3) {
    layout = {1, layout.height, layout.width, true, 3, false};
  }
  layout.frames = elements / (layout.height * layout.width * layout.channels);
  if (!is_named && std::min(layout.height, layout.width) < kSmallestImage) return std::nullopt;
  return layout;
}

void Brightness::cover(DType dtype, const std::byte* data, int64_t count) {
  core::Summary summary(dtype);
  summary.add(data, count);
  summary.finish();
  black = std::min(black, static_cast<double>(summary.minimum()));
  white = std::max(white, static_cast<double>(summary.maximum()));
}

Brightness Brightness::settled(DType dtype) const {
  Brightness range = *this;
  const bool is_unit = black >= 0 && white <= 1;
  const bool is_bytes = black >= 0 && white <= 255 && white >= 32;
  if (is_unit) range = {0, 1};
  if (is_bytes) range = {0, 255};
  if (dtype == DType::uint8 || (range.black == range.white && range.white > 0)) range.black = 0;
  if (range.black == range.white) range.white = 0;
  return range;
}

std::vector<Rgb> draw_frames(const ImageLayout& image, Brightness settled, DType dtype,
                             const std::byte* row) {
  if (dtype_size(dtype) > 1) {
    const std::vector<int16_t> levels =
        levels_of(dtype, row, image.pixels() * image.channels, settled);
    return paint_frames(image, [&](int64_t element) { return levels[element]; });
  }
  std::array<uint8_t, 256> codes{};
  std::iota(codes.begin(), codes.end(), 0);
  const std::vector<int16_t> levels =
      levels_of(dtype, reinterpret_cast<const std::byte*>(codes.data()), codes.size(), settled);
  return paint_frames(image,
                      [&](int64_t element) { return levels[static_cast<uint8_t>(row[element])]; });
}

}  // namespace tdstore::convert
