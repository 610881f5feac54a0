// Plugs tdstore._formats into the engine's conversions, and streams a store's rows for to_arrow.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "format/jpeg.h"
#include "format/json.h"
#include "format/limits.h"
#include "store/convert/libraries.h"
#include "store/convert/supplied.h"
#include "store/convert/where.h"
#include "store/os/waiting.h"
#include "tdstore/core/steps.h"
#include "tools/python/bindings/keys.h"
#include "tools/python/bindings/module.h"
#include "tools/python/bindings/subset_object.h"

namespace tdstore::python {
namespace {

using convert::Items;
using convert::Leaf;
using convert::Positions;

// A conversion may be on any thread, in or outside a call from Python.
template <class Work>
auto in_python(const Work& work) {
  std::optional<decltype(work())> result;
  if (EngineCall::current != nullptr) {
    with_gil([&] { result = work(); });
  } else {
    const nb::gil_scoped_acquire gil;
    result = run_python(work);
  }
  return std::move(*result);
}

// An object that the engine may drop without the GIL.
using Held = std::shared_ptr<PyObject>;
Held hold(nb::object object) {
  return {object.release().ptr(), [](PyObject* held) {
            run_python([&] {
              const nb::gil_scoped_acquire gil;
              Py_DECREF(held);
            });
          }};
}

nb::object formats_module() { return nb::module_::import_("tdstore._formats"); }

template <class Value>
Value attribute(nb::handle object, const char* name) {
  return nb::cast<Value>(object.attr(name));
}

nb::bytes bytes_of(std::span<const int64_t> numbers) {
  return nb::bytes(numbers.data(), numbers.size_bytes());
}

// From what Table.read returns.
Items to_items(const Leaf& leaf, int64_t count, nb::handle parts) {
  const auto data = nb::cast<nb::bytes>(parts[0]);
  const auto sizes = nb::cast<nb::bytes>(parts[1]);
  Items items{.count = count,
              .data = {hold(data), static_cast<std::byte*>(const_cast<void*>(data.data()))},
              .bytes = static_cast<int64_t>(data.size()),
              .sizes = std::vector<int64_t>(sizes.size() / sizeof(int64_t)),
              .values = nb::cast<std::vector<std::string>>(parts[2]),
              .has_bytes = nb::cast<bool>(parts[3]),
              .is_jpeg = count > 0 && leaf.origin == Leaf::Origin::jpeg};
  if (!items.sizes.empty()) std::memcpy(items.sizes.data(), sizes.data(), sizes.size());
  return items;
}

// From a tdstore._formats.columns.Column.
std::pair<Key, core::Node> to_entry(const Held& table, nb::handle column) {
  using Form = Leaf::Form;
  const auto form = attribute<std::string>(column, "form");
  Leaf leaf{.key = to_keys(nb::make_tuple(column.attr("key"))).at(0),
            .form = form == "ragged"       ? Form::ragged
                    : form == "values"     ? Form::values
                    : form == "unreadable" ? Form::opaque
                                           : Form::dense,
            .dtype = parse_dtype(attribute<std::string>(column, "dtype")).value(),
            .shape = attribute<Shape>(column, "shape"),
            .rank = attribute<int64_t>(column, "rank"),
            .why = attribute<std::string>(column, "why")};
  if (form == "jpeg") leaf.origin = Leaf::Origin::jpeg;
  if (form == "video") leaf.origin = Leaf::Origin::video;
  const auto read = [table, leaf, held = hold(nb::borrow(column))](Positions positions) {
    return in_python([&] {
      return to_items(
          leaf, std::ssize(positions),
          nb::handle(table.get()).attr("read")(nb::handle(held.get()), bytes_of(positions)));
    });
  };
  return {leaf.key, convert::supplied_node(leaf, read, attribute<int64_t>(column, "elements"))};
}

convert::Entries to_entries(const Held& table, nb::handle columns) {
  convert::Entries entries;
  for (const nb::handle column : columns) entries.push_back(to_entry(table, column));
  return entries;
}

convert::LibraryData read_table(std::string_view format, const Path& path) {
  return in_python([&] {
    const nb::object found = formats_module().attr("read")(format, path);
    const Held table = hold(found);
    convert::LibraryData data{.kind = attribute<std::string>(found, "kind"),
                              .entries = to_entries(table, found.attr("columns")),
                              .attrs = nb::cast<Attrs>(found.attr("attrs_as_json")()),
                              .warnings = attribute<std::vector<std::string>>(found, "warnings"),
                              .rows = attribute<std::optional<int64_t>>(found, "rows"),
                              .starts = attribute<std::vector<int64_t>>(found, "starts"),
                              .is_torchrl_storage = attribute<bool>(found, "is_torchrl_storage")};
    if (attribute<nb::list>(found, "episodes").size() == 0) return data;
    convert::EpisodeTrees& trees = data.episodes.emplace();
    trees.are_files = attribute<bool>(found, "episodes_are_files");
    for (const nb::handle episode : found.attr("episodes"))
      trees.names.push_back(nb::cast<std::string>(episode[0]));
    trees.open = [table, path](size_t episode) {
      convert::Entries entries = in_python([&] {
        const nb::object columns = nb::handle(table.get()).attr("episodes")[episode][1];
        return to_entries(table, columns);
      });
      return format::parse_file(path.native(), [&] { return core::nest(std::move(entries)); });
    };
    return data;
  });
}

// The fields of a tdstore._formats.sinks.KeySpec for each leaf.
nb::list describe_leaves(const std::vector<Leaf>& leaves,
                         const std::vector<convert::ValueKind>& kinds) {
  constexpr std::array kKindNames{"text", "text_or_null", "bytes", "json"};
  nb::list keys;
  for (size_t i = 0; i < leaves.size(); ++i) {
    const Leaf& leaf = leaves[i];
    const char* form = leaf.form == Leaf::Form::dense ? "dense"
                       : leaf.form == Leaf::Form::ragged
                           ? "ragged"
                           : kKindNames.at(static_cast<int>(kinds[i]));
    keys.append(
        nb::make_tuple(to_names(leaf.key), leaf.key.to_string(), form, dtype_name(leaf.dtype),
                       Shape(leaf.item_shape().begin(), leaf.item_shape().end()), leaf.rank));
  }
  return keys;
}

nb::list from_items(const std::vector<Items>& all) {
  nb::list parts;
  for (const Items& items : all) {
    parts.append(nb::make_tuple(nb::bytes(items.data.get(), items.bytes), bytes_of(items.sizes),
                                items.values));
  }
  return parts;
}

class PythonSink final : public convert::Sink {
 public:
  explicit PythonSink(const convert::SinkPlan& plan)
      : sink_(in_python([&] {
          return hold(formats_module().attr("Export")(
              plan.format, plan.path, plan.rows, describe_leaves(plan.leaves, plan.value_kinds),
              plan.attrs, plan.episode_ends, plan.fps));
        })) {}

  void write(int64_t rows, const std::vector<Items>& items) override {
    in_python(
        [&] { return nb::handle(sink_.get()).attr("write")(rows, from_items(items)).is_none(); });
  }

  std::vector<std::string> finish() override {
    return in_python([&] {
      return nb::cast<std::vector<std::string>>(nb::handle(sink_.get()).attr("finish")());
    });
  }

 private:
  Held sink_;
};

// The visible rows that a subset had when this was made, less any that are evicted before they are
// read.
class RowStream {
 public:
  RowStream(const SubsetObject& subset, const Keys& keys) : owner_(subset.owner) {
    subset.call([&](const core::Subset& engine) {
      os::before_long_work();
      convert::ChosenRows chosen(DataSource(engine), {.keys = keys, .wants_rows = true}, {}, {},
                                 {});
      source_ = std::move(chosen.source);
      rows_ = std::move(chosen.rows);
      has_episodes_ = engine.store().has_episodes();
      for (size_t i = 0; i < source_->leaves().size(); ++i) {
        kinds_.push_back(source_->leaves()[i].form == Leaf::Form::values
                             ? convert::kind_of_values(*source_, i, rows_, "Arrow")
                             : convert::ValueKind());
      }
    });
  }

  nb::list describe() const { return describe_leaves(source_->leaves(), kinds_); }
  bool has_episodes() const { return has_episodes_; }

  // The ids, episodes and steps of up to `most` rows, and their items. None at the end.
  nb::object next(int64_t most) {
    std::vector<int64_t> ids;
    std::vector<Items> items;
    core::Located places;
    nb::cast<Store&>(owner_).call([&](core::Store& store) {
      os::before_long_work();
      for (int64_t lead = 0; done_ < rows_.count; lead = 2 * lead + 1) {
        try {
          ids = rows_.chunk(done_, most);
          items = source_->read(ids);
          for (int64_t& id : ids) id += source_->first_id();
          if (has_episodes_) places = store.locate(ids);
          done_ += std::ssize(ids);
          return;
        } catch (const EvictedError&) {  // each loss doubles the head start on the writers
          const int64_t resume_at = source_->first_live_position() + lead;
          for (++done_; done_ < rows_.count && rows_[done_] < resume_at;) ++done_;
          ids.clear();
        }
      }
    });
    if (ids.empty()) return nb::none();
    const size_t bytes = has_episodes_ ? ids.size() * sizeof(int64_t) : 0;
    return nb::make_tuple(bytes_of(ids), nb::bytes(places.episodes.get(), bytes),
                          nb::bytes(places.steps.get(), bytes), from_items(items));
  }

 private:
  nb::object owner_;  // the Store
  std::unique_ptr<convert::Source> source_;
  convert::RowList rows_;
  std::vector<convert::ValueKind> kinds_;
  bool has_episodes_ = false;
  int64_t done_ = 0;
};

}  // namespace

void bind_formats(nb::module_& module) {
  convert::set_libraries(
      {read_table, [](const convert::SinkPlan& plan) -> std::unique_ptr<convert::Sink> {
         return std::make_unique<PythonSink>(plan);
       }});

  nb::class_<RowStream>(module, "RowStream")
      .def(
          "__init__",
          [](RowStream* self, const SubsetObject& subset, nb::handle keys) {
            new (self) RowStream(subset, to_keys(keys));
          },
          nb::arg(), nb::arg().none())
      .def("describe", &RowStream::describe)
      .def("has_episodes", &RowStream::has_episodes)
      .def("next", &RowStream::next);

  module.attr("max_depth") = format::kMaxDepth;
  module.attr("max_tree_entries") = format::kMaxTreeEntries;
  module.attr("max_store_entries") = format::kMaxStoreEntries;
  module.def("jpeg_shape", [](const nb::bytes& file) -> std::optional<Shape> {
    try {
      const core::JpegFrame frame =
          format::read_jpeg_header({static_cast<const std::byte*>(file.data()), file.size()});
      return Shape{frame.height, frame.width, frame.channels};
    } catch (const format::Malformed&) {
      return std::nullopt;
    }
  });
}

}  // namespace tdstore::python
