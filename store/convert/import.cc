// Importing: streams the source's rows into a new store that is out of sight, through the same
// calls that any writer makes, and then puts it in place.

#include <deque>

#include "format/shape.h"
#include "store/convert/destination.h"
#include "store/convert/source.h"
#include "store/os/waiting.h"

namespace tdstore::convert {
namespace {

constexpr std::string_view kStoreTarget = "a store";

// Some rows of a source, as the fields of one write.
class ImportBatch {
 public:
  ImportBatch(const Source& source, int64_t rows, const std::vector<Items>& items)
      : source_(source), rows_(rows), items_(items) {
    add(source.layout(), 0);
  }

  core::Fields fields() const { return fields_; }

 private:
  // The environments of one step become consecutive rows, which moves no byte.
  std::span<const int64_t> batch_shape(const Node& node) {
    Shape& shape = shapes_.emplace_back(node.shape);
    if (source_.environments() > 0) shape.erase(shape.begin());
    shape.at(0) = rows_ * std::max<int64_t>(source_.environments(), 1);
    return shape;
  }

  void add(const Node& node, int32_t parent) {
    const auto index = static_cast<int32_t>(fields_.size());
    core::Field& field = fields_.emplace_back(core::Field{node.name, parent});
    field.shape = batch_shape(node);
    if (node.kind == Node::Kind::dict) {
      field.kind = core::Field::Kind::group;
      for (const Node& child : node.children) add(child, index);
      return;
    }
    field.dtype = node.dtype;
    field.data = items_[next_leaf_++].data.get();
  }

  const Source& source_;
  int64_t rows_;
  const std::vector<Items>& items_;
  size_t next_leaf_ = 0;
  std::vector<core::Field> fields_;
  std::deque<Shape> shapes_;
};

void check_importable(const Source& source, int64_t rows, const Destination& destination) {
  require_rows(source, kStoreTarget);
  int64_t bytes = 0;
  for (const Leaf& leaf : source.leaves()) {
    if (leaf.form != Leaf::Form::dense)
      refuse_key(leaf.key, kStoreTarget, fmt::format("it is {}", leaf.type_name()));
    if (source.environments() > 0 &&
        !format::starts_with(leaf.item_shape(), Shape{source.environments()}))
      refuse_key(leaf.key, kStoreTarget, "it does not have an item for each environment");
    bytes += rows * format::byte_size(leaf.dtype, leaf.item_shape());
  }
  destination.check_space(bytes);
}

}  // namespace
}  // namespace tdstore::convert

namespace tdstore::core {

ConvertReport import_data(const Path& from, const Path& path, const ImportOptions& options) {
  using namespace convert;
  os::before_long_work();
  check_apart(from, path);
  const auto source =
      convert::Source::open(from, {options.subset.keys, options.subset.exclude, true});
  if (source->description().store)
    fail<ArgumentError>("{} is a store already; snapshot copies it", quote(from.native()));
  const RowList rows = RowList::of(options.subset.rows, source->rows());
  const int64_t per_row = std::max<int64_t>(source->environments(), 1);
  ConvertReport report{rows.count * per_row, options.store.capacity,
                       source->description().warnings};
  if (!report.capacity && source->description().capacity.value_or(0) > 0)
    report.capacity = *source->description().capacity * per_row;
  if (report.capacity && *report.capacity < *report.rows) {
    fail<ArgumentError>("{} rows do not fit a capacity of {}; raise it, or choose rows= (--rows)",
                        *report.rows, *report.capacity);
  }
  Destination destination(path, Destination::Kind::store, options.overwrite);
  check_importable(*source, rows.count, destination);

  StoreOptions store_options = options.store;
  store_options.capacity = report.capacity;
  Store store = Store::open(destination.folder().path(), Mode::create, store_options);
  const auto write = [&](Positions positions, const std::vector<Items>& items) {
    WriteOptions placement{.priority = source->priorities(positions)};
    for (int64_t i = 0; per_row > 1 && i < std::ssize(positions) * per_row; ++i)
      placement.stream.push_back(i % per_row);
    // A scan begins with one row alone, which is mid-episode for all we know if others came before
    // it.
    placement.lacks_start = store.write_count() == 0 && source->first_id() + rows.start > 0;
    store.extend(ImportBatch(*source, std::ssize(positions), items).fields(), placement);
  };
  if (rows.count == 0) write({}, source->read({}));  // for the schema
  source->scan_rows(rows, write, {options.progress});
  store.raise_max_priority(source->max_priority());
  for (const auto& [name, json] : source->attrs()) store.set_attr(name, json);
  store.close();
  destination.publish();
  return report;
}

}  // namespace tdstore::core
