// Which keys are images, and the colours of their values.
#pragma once

#include <array>
#include <limits>
#include <optional>

#include "store/convert/source.h"

namespace tdstore::convert {

using Rgb = std::array<uint8_t, 3>;

// How one row of a key is read as pictures.
struct ImageLayout {
  // Of a row, or of the whole key if it is not by row. A small matrix counts only if `is_named`.
  static std::optional<ImageLayout> of(const Leaf& leaf, bool is_named);

  int64_t pixels() const { return frames * height * width; }

  int64_t frames = 1;
  int64_t height = 0;
  int64_t width = 0;
  bool is_colour = false;
  int64_t channels = 1;  // that are stored, with any alpha
  bool channels_last = true;
};

// The values that are drawn black and white.
struct Brightness {
  // Takes in the finite values among `count` elements.
  void cover(DType dtype, const std::byte* data, int64_t count);
  // The usual ranges keep their meaning. Anything else, such as a grid of small numbers, is
  // stretched.
  Brightness settled(DType dtype) const;

  double black = std::numeric_limits<double>::infinity();
  double white = -std::numeric_limits<double>::infinity();
};

// One row's frames, one below another. NaN and the infinities are magenta.
std::vector<Rgb> draw_frames(const ImageLayout& image, Brightness settled, DType dtype,
                             const std::byte* row);

}  // namespace tdstore::convert
