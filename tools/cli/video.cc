#include "tools/cli/video.h"

#include <algorithm>

#include "store/convert/destination.h"
#include "store/convert/libraries.h"
#include "tools/cli/images.h"
#include "tools/cli/output.h"

namespace tdstore::cli {
namespace {

// Smaller images are enlarged, since a player would blur them.
constexpr int64_t kSmallestPanel = 128;

// One key's part of each frame.
struct Panel {
  ImageKey key;
  Picture::Place place;
  DType dtype;
  convert::Brightness range{};
  const std::byte* row = nullptr;
};

// Returns a frame that has room for them all.
Picture arrange_panels(convert::Source& source, const Keys& named, std::vector<Panel>& panels) {
  int64_t width = 0;
  int64_t height = 0;
  for (const ImageKey& key : choose_images(source, named)) {
    const ImageLayout& image = key.image;
    if (!source.leaves()[key.leaf].by_row) continue;
    check_pixels(static_cast<double>(image.pixels()));
    const int64_t longer = std::max(image.height, image.width);
    const int64_t zoom = (kSmallestPanel + longer - 1) / longer;
    panels.push_back({key, {width, 0, zoom}, source.leaves()[key.leaf].dtype});
    width += image.frames * image.width * zoom;
    height = std::max(height, image.height * zoom);
  }
  if (panels.empty()) fail<ArgumentError>("no key has an image in each row");
  return {width + width % 2, height + height % 2};  // as the usual pixel format needs
}

// Calls `visit` for each row, after pointing the panels at it.
template <class Visit>
void for_each_frame(convert::Source& source, const convert::RowList& rows,
                    std::vector<Panel>& panels, const Progress& progress, const Visit& visit) {
  const auto load = [&](convert::Positions positions, const std::vector<convert::Items>& items) {
    for (int64_t row = 0; row < std::ssize(positions); ++row) {
      for (Panel& panel : panels) {
        const convert::Items& own = items[panel.key.leaf];
        panel.row = own.data.get() + row * (own.bytes / own.count);
      }
      visit();
    }
  };
  source.scan_rows(rows, load, {progress});
}

// The first row settles the range of ordinary cameras, which spares them a pass.
void find_ranges(convert::Source& source, const convert::RowList& rows,
                 std::vector<Panel>& panels) {
  const auto add = [&] {
    for (Panel& panel : panels)
      panel.range.cover(panel.dtype, panel.row,
                        panel.key.image.pixels() * panel.key.image.channels);
  };
  const auto is_of_bytes = [](const Panel& panel) {
    return panel.dtype == DType::uint8 && panel.range.settled(panel.dtype).white == 255;
  };
  for_each_frame(source, {rows[0], 1}, panels, {}, add);
  if (!std::ranges::all_of(panels, is_of_bytes)) for_each_frame(source, rows, panels, {}, add);
  for (Panel& panel : panels) panel.range = panel.range.settled(panel.dtype);
}

std::optional<Episode> default_episode(const convert::Episodes& episodes) {
  std::optional<Episode> newest;
  if (!episodes.exist()) return newest;
  for (const Episode& episode : episodes.all(true)) {
    if (episode.ended) return episode;
    if (!newest) newest = episode;
  }
  return newest;
}

}  // namespace

int write_video(const Arguments& arguments) {
  convert::require_library_to_write("mp4");
  convert::check_apart(arguments.path, arguments.video);
  const auto source = open_source(arguments.path, arguments, {.wants_rows = true});
  convert::RowList rows = choose_rows(*source, arguments);
  std::optional<Episode> episode;
  if (!chooses_rows(arguments)) {
    const convert::Episodes episodes(arguments.path, episode_keys(arguments));
    episode = default_episode(episodes);
    if (episode) rows = episodes.rows_of(*episode, *source);
  }
  rows = rows.within(0, source->rows());  // a writer may have added to the episode since
  if (rows.count == 0) fail<EmptyError>("there is no row to draw");
  std::vector<Panel> panels;
  Picture frame = arrange_panels(*source, parse_keys(arguments.keys), panels);
  convert::Destination destination(arguments.video, convert::Destination::Kind::file,
                                   arguments.force);
  const std::unique_ptr<convert::Sink> sink = convert::open_sink(
      {.format = "mp4",
       .path = destination.draft_path(),
       .rows = rows.count,
       .leaves = {{.key = "frame", .shape = {rows.count, frame.height(), frame.width(), 3}}},
       .attrs = source->attrs(),
       .fps = parse_real(arguments.fps, "--fps")});
  find_ranges(*source, rows, panels);
  {
    ProgressLine line("encoding");
    for_each_frame(*source, rows, panels, line.callback(), [&] {
      for (const Panel& panel : panels) {
        Picture::Place place = panel.place;
        const ImageLayout& image = panel.key.image;
        const std::vector<Rgb> drawn =
            convert::draw_frames(image, panel.range, panel.dtype, panel.row);
        for (int64_t i = 0; i < image.frames; ++i, place.left += image.width * place.zoom)
          frame.draw(place, image, drawn, i);
      }
      const auto pixels = std::as_bytes(std::span(frame.pixels()));
      sink->write(
          1, {{1, {core::Bytes(), const_cast<std::byte*>(pixels.data())}, std::ssize(pixels)}});
    });
  }
  print_warnings(sink->finish());
  destination.publish();
  if (arguments.json) {
    print_json(Json::object()
                   .add("video", json_text(arguments.video))
                   .add("episode", episode ? Json::of_int(episode->id) : Json())
                   .add("frames", Json::of_int(rows.count))
                   .add("width", Json::of_int(frame.width()))
                   .add("height", Json::of_int(frame.height())));
  } else {
    print_line(fmt::format("wrote {}, {} of {} by {} pixels{}", arguments.video,
                           counted(rows.count, "frame"), frame.width(), frame.height(),
                           episode ? fmt::format(", from episode {}", episode->id) : ""));
  }
  return kFine;
}

}  // namespace tdstore::cli
