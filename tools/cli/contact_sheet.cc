#include "tools/cli/contact_sheet.h"

#include <png.h>

#include <algorithm>
#include <array>

#include "store/convert/destination.h"
#include "tools/cli/images.h"
#include "tools/cli/output.h"

namespace tdstore::cli {
namespace {

constexpr int64_t kSmallestTile = 48;
constexpr int64_t kUsualWidth = 1400;
constexpr int64_t kGap = 6;
constexpr int64_t kFrameGap = 1;
constexpr int64_t kLabelHeight = 14;
constexpr Rgb kInk{230, 230, 230};

struct Block {
  size_t leaf = 0;
  ImageLayout image;
  int64_t cells = 0;
  int64_t zoom = 1;
  int64_t frames_across = 1;
  int64_t cells_across = 1;
  int64_t top = 0;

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
  check_pixels(static_cast<double>(image.pixels()) * static_cast<double>(cells));
  Block block{leaf, image, cells};
  const int64_t longer = std::max(image.height, image.width);
  block.zoom = (kSmallestTile + longer - 1) / longer;
  block.frames_across = std::clamp<int64_t>(kUsualWidth / block.tile_width(), 1, image.frames);
  block.cells_across = std::max<int64_t>(std::min(kUsualWidth / block.cell_width(), cells), 1);
  return block;
}

// Puts the blocks one under another.
Picture sheet_for(std::vector<Block>& blocks) {
  int64_t width = 0;
  int64_t height = 0;
  for (Block& block : blocks) {
    block.top = height + kGap;
    height += block.height();
    width = std::max(width, block.width());
  }
  return {width, height};
}

void draw_digits(Picture& sheet, std::string_view digits, int64_t left, int64_t top) {
  // Three dots across and five down: an octal digit to each line.
  constexpr std::array kGlyphs{075557, 026227, 071747, 071717, 055711,
                               074717, 074757, 071111, 075757, 075717};
  for (const char digit : digits) {
    for (int dot = 0; dot < 15; ++dot) {
      if ((kGlyphs[digit - '0'] >> (14 - dot) & 1) != 0)
        sheet.fill({left + dot % 3 * 2, top + dot / 3 * 2, 2}, kInk);
    }
    left += 8;
  }
}

void draw_cell(Picture& sheet, const Block& block, int64_t cell, std::string_view label,
               const std::vector<Rgb>& frames) {
  const int64_t left = kGap + cell % block.cells_across * block.cell_width();
  const int64_t top = block.top + cell / block.cells_across * block.cell_height();
  draw_digits(sheet, label.substr(0, block.cell_width() / 8), left, top);
  for (int64_t frame = 0; frame < block.image.frames; ++frame) {
    sheet.draw({left + frame % block.frames_across * block.tile_width(),
                top + kLabelHeight + frame / block.frames_across * block.tile_height(), block.zoom},
               block.image, frames, frame);
  }
}

std::string as_png(const Picture& sheet) {
  png_image image{.version = PNG_IMAGE_VERSION,
                  .width = static_cast<png_uint_32>(sheet.width()),
                  .height = static_cast<png_uint_32>(sheet.height()),
                  .format = PNG_FORMAT_RGB};
  png_alloc_size_t size = PNG_IMAGE_PNG_SIZE_MAX(image);
  std::string bytes(size, '\0');
  if (png_image_write_to_memory(&image, bytes.data(), &size, 0, sheet.pixels().data(), 0,
                                nullptr) == 0)
    fail<ArgumentError>("cannot make a PNG of {} by {}: {}", sheet.width(), sheet.height(),
                        image.message);
  bytes.resize(size);
  return bytes;
}

}  // namespace

void write_contact_sheet(convert::Source& source, const convert::RowList& rows,
                         const Arguments& arguments) {
  std::vector<Block> blocks;
  for (const auto& [leaf, image] : choose_images(source, parse_keys(arguments.keys)))
    blocks.push_back(plan_block(leaf, image, source.leaves()[leaf].by_row ? rows.count : 1));
  if (source.has_rows() && rows.count == 0) fail<EmptyError>("there is no row to draw");
  Picture sheet = sheet_for(blocks);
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
    const auto* data = reinterpret_cast<const std::byte*>(stored[block.leaf].data());
    convert::Brightness range;
    range.cover(leaf.dtype, data, block.cells * cell_bytes / dtype_size(leaf.dtype));
    range = range.settled(leaf.dtype);
    for (int64_t cell = 0; cell < block.cells; ++cell) {
      draw_cell(sheet, block, cell, leaf.by_row ? std::to_string(rows[cell]) : "",
                convert::draw_frames(block.image, range, leaf.dtype, data + cell * cell_bytes));
    }
    table.add({leaf.key.to_string(), shape_text(leaf.by_row ? leaf.item_shape() : leaf.shape),
               counted(block.image.frames, block.image.is_colour ? "colour frame" : "grey frame"),
               real_text(range.black), real_text(range.white)});
    keys.items.push_back(Json::object()
                             .add("key", json_text(leaf.key.to_string()))
                             .add("frames", Json::of_int(block.image.frames))
                             .add("black", json_real(range.black))
                             .add("white", json_real(range.white)));
  }
  const std::string bytes = as_png(sheet);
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
