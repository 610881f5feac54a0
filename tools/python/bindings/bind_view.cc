// What tdstore._view reads. It calls these objects from one thread at a time.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <cmath>

#include "format/jpeg.h"
#include "format/png_file.h"
#include "store/convert/leaf_numbers.h"
#include "store/os/waiting.h"
#include "store/view/key_scan.h"
#include "tools/python/bindings/module.h"

namespace tdstore::python {
namespace {

using view::KeyScan;
using view::Look;

// Other requests go on meanwhile.
template <class Work>
auto without_gil(const Work& work) {
  return call_engine([&] {
    os::before_long_work();
    return work();
  });
}

// Arrays cross as bytes, for numpy.frombuffer.
template <class Values>
nb::bytes packed(const Values& values) {
  return nb::bytes(values.data(), values.size() * sizeof(values[0]));
}

nb::list described_keys(const Look& look) {
  nb::list keys;
  for (const view::Leaf& leaf : look.keys()) {
    const auto image = leaf.by_row ? convert::ImageLayout::of(leaf, false) : std::nullopt;
    const std::span<const int64_t> shape = leaf.by_row ? leaf.item_shape() : leaf.shape;
    const bool is_dense = leaf.form == view::Leaf::Form::dense;
    nb::dict key;
    key["name"] = to_message(leaf.key.to_string());
    key["type"] = leaf.type_name();
    key["shape"] = Shape(shape.begin(), shape.end());
    key["by_row"] = leaf.by_row;
    key["items"] = leaf.items();
    key["item_bytes"] =
        is_dense ? std::optional(format::byte_size(leaf.dtype, leaf.item_shape())) : std::nullopt;
    key["has_numbers"] = holds_numbers(leaf);
    key["is_whole"] = holds_numbers(leaf) && core::is_whole_number(leaf.dtype);
    key["is_value"] = leaf.form == view::Leaf::Form::values;
    key["image"] =
        image ? nb::object(nb::make_tuple(image->frames, image->height, image->width)) : nb::none();
    keys.append(key);
  }
  return keys;
}

nb::list described_consumers(const std::vector<ConsumerStatus>& names) {
  nb::list consumers;
  for (const ConsumerStatus& name : names) {
    nb::list awaited;
    for (const Key& key : name.waits_for) awaited.append(to_message(key.to_string()));
    consumers.append(nb::make_tuple(to_message(name.name), name.members, name.done, name.held,
                                    name.waiting, awaited));
  }
  return consumers;
}

nb::dict described_look(const Look& look) {
  const auto [found, usage, attrs] =
      without_gil([&] { return std::tuple(look.describe(), look.usage(), look.attrs()); });
  const core::StoreState store = found.store.value_or(core::StoreState());
  nb::list sizes;
  for (const view::Leaf& leaf : look.keys()) {
    const auto known = usage.find(leaf.key);
    sizes.append(known == usage.end() ? nb::none()
                                      : nb::object(nb::make_tuple(known->second.logical_bytes,
                                                                  known->second.stored_bytes,
                                                                  known->second.is_estimate)));
  }
  nb::list attributes;
  for (const auto& [name, json] : attrs)
    attributes.append(nb::make_tuple(to_message(name), to_message(json)));
  nb::dict described;
  described["kind"] = found.kind;
  described["capacity"] =
      found.capacity ? std::optional(*found.capacity * look.environments()) : std::nullopt;
  described["writers"] = std::ranges::count_if(store.processes, &core::AttachedProcess::writable);
  described["is_clean"] = store.is_clean;
  described["is_finished"] = store.is_finished;
  described["consumers"] = described_consumers(store.consumers);
  described["sizes"] = sizes;
  described["attrs"] = attributes;
  return described;
}

// The same as tdstore._view.episodes.RECORD.
struct ListedEpisode {
  int64_t id;
  int64_t length;
  int64_t first_step;
  int64_t last_row;
  int64_t hidden_rows;
  double total;
  bool has_total;
  bool is_complete;
  bool has_ended;
  bool is_cut;
};

std::vector<ListedEpisode> records_of(Look& look, std::span<const Episode> episodes) {
  const std::vector<std::optional<double>> totals = look.returns().of(episodes);
  std::vector<ListedEpisode> records;
  records.reserve(episodes.size());
  for (const Episode& episode : episodes) {
    const std::optional<double> total = totals[records.size()];
    records.push_back({episode.id, episode.length, episode.first_step, episode.last_id,
                       episode.hidden_rows, total.value_or(NAN), total.has_value(),
                       episode.complete, episode.ended, episode.ended_by == EndedBy::writer});
  }
  return records;
}

// None if there is no such episode.
nb::object record_and_rows(Look& look, int64_t id) {
  std::vector<int64_t> rows;
  const std::vector<ListedEpisode> records = without_gil([&] {
    const std::vector<Episode> found = look.episodes({id, id + 1});
    if (!found.empty()) rows = look.rows_of(found[0]);
    return records_of(look, found);
  });
  return records.empty() ? nb::none() : nb::object(nb::make_tuple(packed(records), packed(rows)));
}

nb::dict scanned_figures(const KeyScan& scan) {
  const core::Summary summary = scan.summary();
  const core::Histogram histogram = summary.histogram();
  nb::dict figures;
  figures["finite"] = summary.finite();
  figures["nans"] = summary.nans();
  figures["infinities"] = summary.infinities();
  figures["bad_rows"] = std::vector(scan.bad_rows().begin(), scan.bad_rows().end());
  if (summary.finite() == 0) return figures;
  const auto exact = [&](long double value) {
    if (!summary.is_wide_integer()) return nb::cast(static_cast<double>(value));
    return value < 0 ? nb::cast(static_cast<int64_t>(value))
                     : nb::cast(static_cast<uint64_t>(value));
  };
  figures["min"] = exact(summary.minimum());
  figures["max"] = exact(summary.maximum());
  figures["mean"] = summary.mean();
  figures["std"] = summary.deviation();
  figures["first_edge"] = histogram.edge(0);
  figures["bin_width"] = histogram.width;
  figures["counts"] = histogram.counts;
  return figures;
}

// PNG, or else JPEG.
nb::bytes encoded_picture(const nb::bytes& given, int32_t width, bool is_exact) {
  const auto* pixels = static_cast<const std::byte*>(given.data());
  const auto height = static_cast<int32_t>(given.size() / 3 / width);
  if (is_exact)
    return packed(without_gil([&] { return format::encode_png(pixels, width, height, true); }));
  const core::JpegFrame frame{.quality = 85, .height = height, .width = width, .channels = 3};
  return packed(without_gil([&] { return format::encode_jpeg(pixels, frame); }));
}

}  // namespace

void bind_view(nb::module_& module) {
  nb::class_<Look>(module, "Look")
      .def("__init__",
           [](Look* self, const Path& path) { without_gil([&] { new (self) Look(path); }); })
      .def("is_store", &Look::is_store)
      .def("is_in_place",
           [](Look& look) { return call_engine([&] { return look.is_in_place(); }); })
      .def("refresh", [](Look& look) { call_engine([&] { look.refresh(); }); })
      .def("ids", [](Look& look) { return std::pair(look.ids().start, look.ids().stop); })
      .def("generation", &Look::generation)
      .def("key_count", [](Look& look) { return look.keys().size(); })
      .def("keys", described_keys)
      .def("describe", described_look)
      .def("hidden_among",
           [](Look& look, int64_t start, int64_t stop) {
             return without_gil([&] { return look.hidden_among({start, stop}); });
           })
      .def("take_changed_ids",
           [](Look& look) -> nb::object {
             const auto ids = without_gil([&] { return look.take_changed_ids(); });
             return ids ? nb::object(packed(*ids)) : nb::none();
           })
      .def("has_episodes",
           [](Look& look) { return without_gil([&] { return look.has_episodes(); }); })
      .def("reward_key",
           [](Look& look) { return without_gil([&] { return look.returns().leaf(); }); })
      .def("episodes",
           [](Look& look, int64_t start, int64_t stop) {
             return packed(
                 without_gil([&] { return records_of(look, look.episodes({start, stop})); }));
           })
      .def("episode", record_and_rows)
      .def(
          "episode_of",
          [](Look& look, int64_t row) { return without_gil([&] { return look.episode_of(row); }); })
      .def("numbers",
           [](Look& look, size_t key, const nb::bytes& rows, int64_t width) {
             const std::span ids(static_cast<const int64_t*>(rows.data()),
                                 rows.size() / sizeof(int64_t));
             const Look::Numbers numbers =
                 without_gil([&] { return look.numbers(key, ids, width); });
             return nb::make_tuple(packed(numbers.values), packed(numbers.is_filled));
           })
      .def("text",
           [](Look& look, size_t key, int64_t row, int64_t most_elements) -> nb::object {
             const auto text = without_gil([&] { return look.text(key, row, most_elements); });
             return text ? nb::object(to_message(*text)) : nb::none();
           })
      .def("frames", [](Look& look, size_t key, int64_t row) -> nb::object {
        const auto pixels = without_gil([&] { return look.frames(key, row); });
        return pixels ? nb::object(packed(*pixels)) : nb::none();
      });

  nb::class_<KeyScan>(module, "KeyScan")
      .def("__init__", [](KeyScan* self, const Look& look,
                          size_t key) { new (self) KeyScan(look.keys().at(key)); })
      .def("add", [](KeyScan& scan, Look& look, int64_t start,
                     int64_t stop) { without_gil([&] { scan.add(look, {start, stop}); }); })
      .def("figures", scanned_figures);

  module.def("encode_picture", encoded_picture);
}

}  // namespace tdstore::python
