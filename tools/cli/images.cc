#include "tools/cli/images.h"

#include <algorithm>

#include "format/text.h"

namespace tdstore::cli {

std::vector<ImageKey> choose_images(convert::Source& source, const Keys& named) {
  std::vector<ImageKey> found;
  for (size_t i = 0; i < source.leaves().size(); ++i) {
    const convert::Leaf& leaf = source.leaves()[i];
    const bool is_named = std::ranges::find(named, leaf.key) != named.end();
    const std::optional<ImageLayout> image = ImageLayout::of(leaf, is_named);
    if (image) {
      found.push_back({i, *image});
    } else if (is_named) {
      fail<ArgumentError>("{} is {} {}, but an image is real numbers with a height and a width",
                          quote_key(leaf.key), leaf.type_name(), shape_text(leaf.shape));
    }
    source.skip(i, !image);
  }
  if (found.empty())
    fail<ArgumentError>(
        "no key looks like an image; name one with --keys, which `tdstore ls` lists");
  return found;
}

void check_pixels(double count) {
  if (count > kMostPixels) {
    fail<ArgumentError>(
        "that is more than the limit of {} pixels; choose fewer with --keys and --rows",
        kMostPixels);
  }
}

Picture::Picture(int64_t width, int64_t height) : width_(width), height_(height) {
  check_pixels(static_cast<double>(width) * static_cast<double>(height));
  constexpr Rgb kBackground{40, 44, 56};
  pixels_.assign(width * height, kBackground);
}

void Picture::fill(Place square, Rgb colour) {
  for (int64_t line = square.top; line < square.top + square.zoom; ++line)
    std::fill_n(pixels_.begin() + line * width_ + square.left, square.zoom, colour);
}

void Picture::draw(Place place, const ImageLayout& image, const std::vector<Rgb>& frames,
                   int64_t frame) {
  auto pixel = frames.begin() + frame * image.height * image.width;
  for (int64_t y = 0; y < image.height; ++y) {
    for (int64_t x = 0; x < image.width; ++x)
      fill({place.left + x * place.zoom, place.top + y * place.zoom, place.zoom}, *pixel++);
  }
}

}  // namespace tdstore::cli
