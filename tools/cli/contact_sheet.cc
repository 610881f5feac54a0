#include "tools/cli/contact_sheet.h"

#include <png.h>

#include <algorithm>
#include <array>
#include <cmath>

#include "format/shape.h"
#include "store/convert/destination.h"
#include "store/schema/numbers.h"
#include "tools/cli/output.h"

namespace tdstore::cli {
namespace {

using Rgb = std::array<uint8_t, 3>;

constexpr int64_t kMostPixels = 100'000'000;
constexpr int64_t kSmallestImage = 5;  // a smaller matrix is drawn only if its key is named
constexpr int64_t kSmallestTile = 48;
constexpr int64_t kUsualWidth = 1400;
constexpr int64_t kGap = 6;
constexpr int64_t kFrameGap = 1;
constexpr int64_t kLabelHeight = 14;
constexpr Rgb kBackground{40, 44, 56};
constexpr Rgb kInk{230, 230, 230};
constexpr Rgb kNotFinite{255, 0, 255};

// How one row of a key is read as pictures.
struct ImageLayout {
  int64_t frames = 1;
  int64_t height = 0;
  int64_t width = 0;
  bool is_colour = false;
  int64_t channels = 1;  // that are stored, with any alpha
  bool channels_last = true;

  int64_t index(int64_t frame, int64_t y, int64_t x, int64_t channel) const {
    return channels_last ? ((frame * height + y) * width + x) * channels + channel
                         : ((frame * channels + channel) * height + y) * width + x;
  }
};

std::optional<ImageLayout> image_layout(std::span<const int64_t> shape) {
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
  return layout;
}

struct Block {
  size_t leaf = 0;
  ImageLayout image;
  int64_t cells = 0;
  int64_t zoom = 1;
  int64_t frames_across = 1;
  int64_t cells_across = 1;
  int64_t top = 0;
  // The values that are drawn black and white.
  double black = std::numeric_limits<double>::infinity();
  double white = -std::numeric_limits<double>::infinity();

  int64_t tile_width() const { return image.width * zoom + kFrameGap; }
  int64_t tile_height() const { return image.height * zoom + kFrameGap; }
  int64_t cell_width() const { return frames_across * tile_width() + kGap; }
  int64_t cell_height() const {
    return (image.frames + frames_across - 1) / frames_across * tile_height() + kLabelHeight + kGap;
  }
  int64_t width() const { return cells_across * cell_width() + kGap; }
  int64_t height() const {
    return (cells + cells_across - 1) / cells_across * cell_height() + 2 * kGap;
  }
};

Block plan_block(size_t leaf, const ImageLayout& image, int64_t cells) {
  if (static_cast<double>(image.frames * image.height * image.width) * static_cast<double>(cells) >
      kMostPixels)
    cells = -1;
  Block block{leaf, image, cells};
  const int64_t longer = std::max(image.height, image.width);
  block.zoom = (kSmallestTile + longer - 1) / longer;
  block.frames_across = std::clamp<int64_t>(kUsualWidth / block.tile_width(), 1, image.frames);
  block.cells_across = std::max<int64_t>(std::min(kUsualWidth / block.cell_width(), cells), 1);
  return block;
}

std::vector<Block> plan_blocks(convert::Source& source, int64_t rows, const Keys& named) {
  std::vector<Block> blocks;
  for (size_t i = 0; i < source.leaves().size(); ++i) {
    const convert::Leaf& leaf = source.leaves()[i];
    const bool is_named = std::ranges::find(named, leaf.key) != named.end();
    std::optional<ImageLayout> image;
    if (leaf.form == convert::Leaf::Form::dense && core::is_real(leaf.dtype))
      image = image_layout(leaf.by_row ? leaf.item_shape() : leaf.shape);
    if (image && !is_named && std::min(image->height, image->width) < kSmallestImage) image.reset();
    if (image) {
      blocks.push_back(plan_block(i, *image, leaf.by_row ? rows : 1));
    } else if (is_named) {
      fail<ArgumentError>("{} is {} {}, but an image is real numbers with a height and a width",
                          quote_key(leaf.key), leaf.type_name(), shape_text(leaf.shape));
    }
    source.skip(i, !image);
  }
  if (blocks.empty())
    fail<ArgumentError>(
        "no key looks like an image; name one with --keys, which `tdstore ls` lists");
  return blocks;
}

class Sheet {
 public:
  explicit Sheet(std::vector<Block>& blocks) {
    for (Block& block : blocks) {
      block.top = height_ + kGap;
      height_ += block.height();
      width_ = std::max(width_, block.width());
      if (block.cells < 0 ||
          static_cast<double>(width_) * static_cast<double>(height_) > kMostPixels) {
        fail<ArgumentError>(
            "that is more than the limit of {} pixels; choose fewer with --keys and --rows",
            kMostPixels);
      }
    }
    pixels_.assign(width_ * height_, kBackground);
  }

  int64_t width() const { return width_; }
  int64_t height() const { return height_; }

  void draw_cell(const Block& block, int64_t cell, std::string_view label, const double* values) {
    const int64_t left = kGap + cell % block.cells_across * block.cell_width();
    const int64_t top = block.top + cell / block.cells_across * block.cell_height();
    draw_digits(label.substr(0, block.cell_width() / 8), left, top);
    for (int64_t frame = 0; frame < block.image.frames; ++frame) {
      const int64_t x0 = left + frame % block.frames_across * block.tile_width();
      const int64_t y0 = top + kLabelHeight + frame / block.frames_across * block.tile_height();
      for (int64_t y = 0; y < block.image.height; ++y) {
        for (int64_t x = 0; x < block.image.width; ++x) {
          fill(x0 + x * block.zoom, y0 + y * block.zoom, block.zoom,
               colour_at(block, values, frame, y, x));
        }
      }
    }
  }

  std::string encode() const {
    png_image image{.version = PNG_IMAGE_VERSION,
                    .width = static_cast<png_uint_32>(width_),
                    .height = static_cast<png_uint_32>(height_),
                    .format = PNG_FORMAT_RGB};
    png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
    std::string bytes(size, '\0');
    if (png_image_write_to_memory(&image, bytes.data(), &size, 0, pixels_.data(), 0, nullptr) == 0)
      fail<ArgumentError>("cannot make a PNG of {} by {}: {}", width_, height_, image.message);
    bytes.resize(size);
    return bytes;
  }

 private:
  static Rgb colour_at(const Block& block, const double* values, int64_t frame, int64_t y,
                       int64_t x) {
    Rgb colour{};
    for (int channel = 0; channel < 3; ++channel) {
      const double value =
          values[block.image.index(frame, y, x, block.image.is_colour ? channel : 0)];
      if (!std::isfinite(value)) return kNotFinite;
      const double level = (value / 2 - block.black / 2) / (block.white / 2 - block.black / 2);
      colour[channel] = std::lround(255 * std::clamp(level, 0.0, 1.0));
    }
    return colour;
  }

  void fill(int64_t x, int64_t y, int64_t side, Rgb colour) {
    for (int64_t line = y; line < y + side; ++line)
      std::fill_n(pixels_.begin() + line * width_ + x, side, colour);
  }

  void draw_digits(std::string_view digits, int64_t left, int64_t top) {
    // Three dots across and five down: an octal digit to each line.
    constexpr std::array kGlyphs{075557, 026227, 071747, 071717, 055711,
                                 074717, 074757, 071111, 075757, 075717};
    for (const char digit : digits) {
      for (int dot = 0; dot < 15; ++dot) {
        if ((kGlyphs[digit - '0'] >> (14 - dot) & 1) != 0)
          fill(left + dot % 3 * 2, top + dot / 3 * 2, 2, kInk);
      }
      left += 8;
    }
  }

  int64_t width_ = 0;
  int64_t height_ = 0;
  std::vector<Rgb> pixels_;
};

// The usual ranges keep their meaning. Anything else, such as a grid of small numbers, is
// stretched.
void settle_range(Block& block, DType dtype) {
  const bool is_unit = block.black >= 0 && block.white <= 1;
  const bool is_bytes = block.black >= 0 && block.white <= 255 && block.white >= 32;
  if (is_unit || is_bytes) block.black = 0;
  if (is_unit) block.white = 1;
  if (is_bytes) block.white = 255;
  if (dtype == DType::uint8 || (block.black == block.white && block.white > 0)) block.black = 0;
  if (block.black == block.white) block.white = 0;
}

}  // namespace

void write_contact_sheet(convert::Source& source, const convert::RowList& rows,
                         const Arguments& arguments) {
  std::vector<Block> blocks = plan_blocks(source, rows.count, parse_keys(arguments.keys));
  if (source.has_rows() && rows.count == 0) fail<EmptyError>("there is no row to draw");
  Sheet sheet(blocks);
  convert::check_apart(arguments.path, arguments.png);
  convert::Destination destination(arguments.png, convert::Destination::Kind::file,
                                   arguments.force);

  // The range is known only at the end, and a live store's rows may not be there twice.
  std::vector<std::string> stored(source.leaves().size());
  const auto keep = [&](size_t leaf, convert::Positions /*rows*/, const convert::Items& items) {
    stored[leaf].append(reinterpret_cast<const char*>(items.data.get()), items.bytes);
  };
  source.scan_leaves(rows, keep, {});
  Json keys = Json::array();
  Table table({"KEY", "ROW SHAPE", "DRAWN AS", ">BLACK", ">WHITE"});
  for (Block& block : blocks) {
    const convert::Leaf& leaf = source.leaves()[block.leaf];
    const int64_t cell_bytes = std::ssize(stored[block.leaf]) / block.cells;
    std::vector<double> values(cell_bytes / dtype_size(leaf.dtype));
    const auto load = [&](int64_t cell) {
      core::to_doubles(
          leaf.dtype,
          reinterpret_cast<const std::byte*>(stored[block.leaf].data()) + cell * cell_bytes,
          values);
      return values.data();
    };
    for (int64_t cell = 0; cell < block.cells; ++cell) {
      for (const double value : std::span(load(cell), values.size())) {
        if (!std::isfinite(value)) continue;
        block.black = std::min(block.black, value);
        block.white = std::max(block.white, value);
      }
    }
    settle_range(block, leaf.dtype);
    for (int64_t cell = 0; cell < block.cells; ++cell)
      sheet.draw_cell(block, cell, leaf.by_row ? std::to_string(rows[cell]) : "", load(cell));
    table.add({leaf.key.to_string(), shape_text(leaf.by_row ? leaf.item_shape() : leaf.shape),
               counted(block.image.frames, block.image.is_colour ? "colour frame" : "grey frame"),
               real_text(block.black), real_text(block.white)});
    keys.items.push_back(Json::object()
                             .add("key", json_text(leaf.key.to_string()))
                             .add("frames", Json::of_int(block.image.frames))
                             .add("black", json_real(block.black))
                             .add("white", json_real(block.white)));
  }
  const std::string bytes = sheet.encode();
  destination.create_file().write(0, bytes.data(), std::ssize(bytes));
  destination.publish();
  if (arguments.json) {
    print_json(Json::object()
                   .add("png", json_text(arguments.png))
                   .add("width", Json::of_int(sheet.width()))
                   .add("height", Json::of_int(sheet.height()))
                   .add("keys", std::move(keys)));
    return;
  }
  table.print();
  print_line(
      fmt::format("wrote {}, {} by {} pixels", arguments.png, sheet.width(), sheet.height()));
}

}  // namespace tdstore::cli
