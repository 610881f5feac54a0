#include "store/convert/row_writer.h"

#include <algorithm>
#include <boost/algorithm/hex.hpp>
#include <deque>

#include "format/encoded.h"
#include "format/shape.h"

namespace tdstore::convert {
namespace {

// Some rows of a source, as the fields of one write.
class ImportBatch {
 public:
  ImportBatch(Source& source, int64_t rows, const std::vector<Items>& items,
              const std::optional<core::EditedSchema>& renamed)
      : source_(source), rows_(rows), items_(items) {
    add(source.layout(), 0, {});
    if (renamed) rename(*renamed);
  }

  core::Fields fields() const { return fields_; }

 private:
  struct Values {
    std::string bytes;
    std::vector<int64_t> sizes;
  };

  void rename(const core::EditedSchema& renamed) {
    std::vector<core::Field> leaves = std::exchange(fields_, {});
    const int64_t rows = leaves[0].shape[0];
    std::erase_if(leaves,
                  [](const core::Field& field) { return field.kind == core::Field::Kind::group; });
    for (size_t leaf = 0; const core::Entry& entry : renamed.schema) {
      core::Field& field = fields_.emplace_back();
      if (entry.is_group) {
        field.kind = core::Field::Kind::group;
        field.shape = shapes_.emplace_back(format::with_rows(rows, entry.shape));
      } else {
        field = leaves[renamed.origins[leaf++]];
      }
      field.name = entry.name;
      field.parent = entry.parent;
    }
  }

  // The environments of one step become consecutive rows, which moves no byte.
  std::span<const int64_t> batch_shape(const Shape& in_source) {
    Shape& shape = shapes_.emplace_back(in_source);
    if (source_.environments() > 0) shape.erase(shape.begin());
    shape.at(0) = rows_ * std::max<int64_t>(source_.environments(), 1);
    return shape;
  }

  // One piece for each element of `lists`. The value has `depth` of those levels, and is repeated
  // for the rest.
  static void add_pieces(const format::Json& value, std::span<const int64_t> lists, size_t depth,
                         bool has_bytes, Values& values) {
    for (int64_t i = 0; !lists.empty() && i < lists[0]; ++i)
      add_pieces(depth > 0 ? value.items.at(i) : value, lists.subspan(1),
                 depth - (depth > 0 ? 1 : 0), has_bytes, values);
    if (!lists.empty()) return;
    std::string stored = format::value_of_json(value);
    if (has_bytes && value.is(format::Json::Type::object)) {
      stored = format::kBytesTag;
      boost::algorithm::unhex(value.at("bytes").as_string(), std::back_inserter(stored));
    }
    values.bytes += stored;
    values.sizes.push_back(std::ssize(stored));
  }

  void add_values(size_t index, const Shape& batch_size, core::Field& field) {
    const Leaf& leaf = source_.leaves()[index];
    const Items one = leaf.by_row ? Items() : source_.read_leaf(index, Shape{0});
    const format::Json shared = leaf.by_row ? format::Json() : format::Json::parse(one.values[0]);
    Values& values = values_.emplace_back();
    for (int64_t row = 0; row < rows_; ++row) {
      add_pieces(leaf.by_row ? format::Json::parse(items_[index].values[row]) : shared,
                 std::span(batch_size).subspan(1), leaf.item_shape().size(),
                 one.has_bytes || items_[index].has_bytes, values);
    }
    field.kind = core::Field::Kind::values;
    field.shape = batch_shape(batch_size);
    field.data = values.bytes.data();
    field.sizes = values.sizes.data();
    field.rank = 1;
  }

  void add(const Node& node, int32_t parent, const Shape& batch_size) {
    const auto position = static_cast<int32_t>(fields_.size());
    core::Field& field = fields_.emplace_back(core::Field{node.name, parent});
    if (node.kind == Node::Kind::dict) {
      field.kind = core::Field::Kind::group;
      field.shape = batch_shape(node.shape);
      for (const Node& child : node.children) add(child, position, node.shape);
      return;
    }
    const size_t index = next_leaf_++;
    const Leaf& leaf = source_.leaves()[index];
    if (leaf.form == Leaf::Form::values) return add_values(index, batch_size, field);
    field.dtype = leaf.dtype;
    field.shape = batch_shape(leaf.shape);
    field.data = items_[index].data.get();
    if (items_[index].is_jpeg) {
      field.kind = core::Field::Kind::values;
      field.shape = batch_shape(batch_size);
      field.sizes = items_[index].sizes.data();
      field.rank = 1;
    }
    if (leaf.form == Leaf::Form::dense) return;
    field.kind = core::Field::Kind::ragged;
    field.sizes = items_[index].sizes.data();
    field.rank = static_cast<int32_t>(leaf.rank);
    field.needs_no_declaration = true;
    if (leaf.shape.size() < batch_size.size() && leaf.shape.size() + leaf.rank > batch_size.size())
      split_pieces(index, batch_size, field);
  }

  // Stock ragged tensors have one piece to a row, and a store one to each element of the batch.
  void split_pieces(size_t index, const Shape& batch_size, core::Field& field) {
    const Leaf& leaf = source_.leaves()[index];
    const auto inner = std::span(batch_size).subspan(leaf.shape.size());
    const int64_t parts = format::byte_size(DType::uint8, inner);
    Shape& sizes = shapes_.emplace_back();
    for (int64_t piece = 0; piece < rows_ * leaf.pieces_in_item(); ++piece) {
      const std::span<const int64_t> shape = items_[index].piece_shape(leaf, piece);
      if (!format::starts_with(shape, inner))
        refuse_key(leaf.key, kStoreTarget, "it is ragged in a batch dimension");
      for (int64_t i = 0; i < parts; ++i)
        sizes.insert(sizes.end(), shape.begin() + std::ssize(inner), shape.end());
    }
    field.shape = batch_shape(batch_size);
    field.sizes = sizes.data();
    field.rank -= static_cast<int32_t>(inner.size());
  }

  Source& source_;
  int64_t rows_;
  const std::vector<Items>& items_;
  size_t next_leaf_ = 0;
  std::vector<core::Field> fields_;
  std::deque<Shape> shapes_;
  std::deque<Values> values_;
};

struct RowOfRun {
  int64_t position;
  int64_t run;
};

}  // namespace

void RowWriter::append(const Job& job, Positions rows, const std::vector<Items>& items,
                       std::vector<int64_t> streams, bool lacks_start) {
  if (!streams.empty())
    first_free_stream_ = std::max(first_free_stream_, std::ranges::max(streams) + 1);
  store_.extend(ImportBatch(job.source, std::ssize(rows), items, job.renamed).fields(),
                {std::move(streams), job.source.priorities(rows)}, lacks_start);
}

void RowWriter::write_rows(const Job& job, const RowList& rows, std::span<const int64_t> starts) {
  if (rows.count == 0) return append(job, {}, job.source.read({}), {}, false);  // for the schema
  const int64_t per_row = std::max<int64_t>(job.source.environments(), 1);
  const bool has_gaps = rows.step != 1 || !rows.list.empty();
  const int64_t first_stream = first_free_stream_;
  const auto is_edge = [&](int64_t position) {
    return position == job.source.rows() || std::ranges::binary_search(starts, position);
  };
  const bool begins_midway = job.source.first_id() + rows[0] > 0 && !is_edge(rows[0]);
  const bool has_last_end = is_edge(rows[rows.count - 1] + 1);
  int64_t done = 0;
  int64_t run = 0;
  std::optional<int64_t> open_run;
  const auto write = [&](Positions positions, const std::vector<Items>& items) {
    // A scan begins with one row alone, which may be mid-episode if others came before it.
    const bool lacks_start = done == 0 ? begins_midway : has_gaps;
    const bool is_one_stream = !has_gaps && starts.empty() && per_row == 1;
    std::vector<int64_t> streams;
    if (is_one_stream) streams.push_back(first_stream);
    for (int64_t i = done; !is_one_stream && i < done + std::ssize(positions); ++i) {
      if (i > 0 && rows[i] != rows[i - 1] + 1) ++run;
      if (!starts.empty()) run = std::ranges::upper_bound(starts, rows[i]) - starts.begin();
      open_run = open_run.value_or(run);
      for (int64_t environment = 0; environment < per_row; ++environment)
        streams.push_back(first_stream + run * per_row + environment);
    }
    append(job, positions, items, std::move(streams), lacks_start);
    done += std::ssize(positions);
    // The newest episode may go on in the next write, or past the chosen rows.
    const int64_t ended_runs = run + (done == rows.count && has_last_end ? 1 : 0);
    while (!starts.empty() && open_run && *open_run < ended_runs)
      store_.end_episode(first_stream + (*open_run)++);
  };
  job.source.scan_rows(rows, write, {job.progress});
}

// A run without its end is left open, so it counts as cut short once the store is closed.
void RowWriter::write_runs(const Job& job, const Runs& runs, bool is_reversed) {
  std::vector<RowOfRun> rows;
  for (const Runs::Run& run : runs.all()) {
    for (const int64_t position : runs.rows_of(run))
      rows.push_back({position, &run - runs.all().data()});
  }
  std::ranges::sort(rows, {}, &RowOfRun::position);
  if (is_reversed) std::ranges::reverse(rows);
  const int64_t first_stream = first_free_stream_;
  size_t done = 0;
  bool has_start = false;
  const auto write = [&](Positions positions, const std::vector<Items>& items) {
    const auto written = std::span(rows).subspan(done, positions.size());
    std::vector<int64_t> streams;
    for (const RowOfRun& row : written) streams.push_back(first_stream + row.run);
    append(job, positions, items, std::move(streams), !has_start);
    for (const RowOfRun& row : written) {
      const Runs::Run& run = runs.all()[row.run];
      if (run.has_end && row.position == runs.rows_of(run).back())
        store_.end_episode(first_stream + row.run);
    }
    done += positions.size();
    if (job.progress) job.progress(static_cast<int64_t>(done), std::ssize(rows));
  };
  // The runs that begin in one write must all have their starts, or all lack them.
  while (done < rows.size()) {
    has_start = runs.all()[rows[done].run].has_start;
    std::vector<int64_t> positions;
    for (const RowOfRun& row : std::span(rows).subspan(done)) {
      const Runs::Run& run = runs.all()[row.run];
      if (run.has_start != has_start && row.position == runs.rows_of(run).front()) break;
      positions.push_back(row.position);
    }
    job.source.scan_rows(RowList::of(std::move(positions)), write, {});
  }
}

}  // namespace tdstore::convert
