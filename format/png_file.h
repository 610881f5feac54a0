// Pixels as a PNG file. Only a target that includes this links libpng.
#pragma once

#include <png.h>

#include <string>

#include "format/text.h"

namespace tdstore::format {

// `pixels` has three bytes for each. A quick file is larger.
inline std::string encode_png(const void* pixels, int64_t width, int64_t height, bool is_quick) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(width),
                  .height = static_cast<png_uint_32>(height),
                  .format = PNG_FORMAT_RGB,
                  .flags = is_quick ? PNG_IMAGE_FLAG_FAST : 0U};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels, 0, nullptr) == 0)
    fail<ArgumentError>("cannot make a PNG of {} by {}: {}", width, height, image.message);
  bytes.resize(size);
  return bytes;
}

}  // namespace tdstore::format
