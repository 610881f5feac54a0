// Choosing the image keys to show, and drawing their frames onto one picture.
#pragma once

#include "store/convert/pictures.h"

namespace tdstore::cli {

using convert::ImageLayout;
using convert::Rgb;

inline constexpr int64_t kMostPixels = 100'000'000;

struct ImageKey {
  size_t leaf = 0;
  ImageLayout image;
};
// Those that look like images, and the `named` ones. Makes the source skip all others. Throws
// ArgumentError if there is none, or if a named key cannot be drawn.
std::vector<ImageKey> choose_images(convert::Source& source, const Keys& named);

class Picture {
 public:
  // Throws ArgumentError past kMostPixels.
  Picture(int64_t width, int64_t height);

  int64_t width() const { return width_; }
  int64_t height() const { return height_; }
  const std::vector<Rgb>& pixels() const { return pixels_; }

  struct Place {
    int64_t left = 0;
    int64_t top = 0;
    int64_t zoom = 1;
  };
  void fill(Place square, Rgb colour);  // whose side is the zoom
  // `frames` is what convert::draw_frames() gives.
  void draw(Place place, const ImageLayout& image, const std::vector<Rgb>& frames, int64_t frame);

 private:
  int64_t width_;
  int64_t height_;
  std::vector<Rgb> pixels_;
};

void check_pixels(double count);

}  // namespace tdstore::cli
