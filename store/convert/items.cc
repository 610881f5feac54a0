#include "store/convert/items.h"

#include "format/shape.h"
#include "store/convert/supplied.h"
#include "store/memory/buffer_pool.h"
#include "store/tree/streamed.h"

namespace tdstore::convert {
namespace {

// Joins byte ranges of `data` into one block.
class Extents {
 public:
  void add(int64_t offset, int64_t bytes) {
    total_ += bytes;
    if (!runs_.empty() && runs_.back().first + runs_.back().second == offset) {
      runs_.back().second += bytes;
    } else if (bytes > 0) {
      runs_.emplace_back(offset, bytes);
    }
  }

  void read(const Bytes& data, Items& items) const {
    items.bytes = total_;
    if (runs_.size() == 1 && data) {
      items.data = {data, data.get() + runs_[0].first};
      return;
    }
    items.data = core::allocate_bytes(total_);
    std::byte* out = items.data.get();
    for (const auto& [offset, bytes] : runs_) {
      core::read_bytes(data, offset, out, bytes);
      out += bytes;
    }
  }

 private:
  std::vector<std::pair<int64_t, int64_t>> runs_;
  int64_t total_ = 0;
};

std::span<const int64_t> component_shape(const Node& ragged, int64_t component) {
  const Node& table = ragged.children.at(1);
  const auto rank = static_cast<size_t>(table.shape.at(1));
  return {reinterpret_cast<const int64_t*>(table.data.get()) + component * rank, rank};
}

}  // namespace

void ItemReader::index_items() {
  if (node_.kind == Node::Kind::ragged && offsets_.empty()) {
    offsets_.push_back(0);
    for (int64_t i = 0; i < node_.children.at(1).shape.at(0); ++i)
      offsets_.push_back(offsets_.back() +
                         format::byte_size(node_.dtype, component_shape(node_, i)));
  } else if (node_.kind == Node::Kind::value_stack && values_.empty()) {
    for (const format::Json& value : format::Json::parse(node_.text).items)
      values_.push_back(value.dump());
  }
}

// One of a jagged tensor's offsets or lengths.
int64_t ItemReader::index_at(size_t child, int64_t position) const {
  const Node& list = node_.children.at(child);
  int64_t value = 0;  // never negative, so a narrower type needs no sign extension
  core::read_bytes(list.data, position * dtype_size(list.dtype), &value, dtype_size(list.dtype));
  return value;
}

Items ItemReader::read(Positions positions) {
  if (const Supplier* supplier = supplier_of(node_)) return supplier->read(positions);
  index_items();
  Items items{.count = std::ssize(positions)};
  if (node_.kind == Node::Kind::value || node_.kind == Node::Kind::value_stack) {
    for (const int64_t at : positions)
      items.values.push_back(node_.kind == Node::Kind::value ? node_.text : values_.at(at));
    return items;
  }
  const Node& values = node_.kind == Node::Kind::tensor ? node_ : node_.children.at(0);
  const auto inner = std::span(values.shape).subspan(values.shape.empty() ? 0 : 1);
  const int64_t step = format::byte_size(values.dtype, inner);
  Extents extents;
  if (node_.kind == Node::Kind::tensor) {
    for (size_t first = 0, stop = 1; first < positions.size(); first = stop++) {
      while (stop < positions.size() && positions[stop] == positions[stop - 1] + 1) ++stop;
      extents.add(positions[first] * step, static_cast<int64_t>(stop - first) * step);
    }
    extents.read(values.data, items);
    return items;
  }
  for (const int64_t at : positions) {
    if (node_.kind == Node::Kind::ragged) {
      const int64_t pieces = format::byte_size(DType::uint8, std::span(node_.shape).subspan(1));
      for (int64_t piece = at * pieces; piece < (at + 1) * pieces; ++piece) {
        extents.add(offsets_.at(piece), offsets_.at(piece + 1) - offsets_[piece]);
        const std::span<const int64_t> shape = component_shape(node_, piece);
        items.sizes.insert(items.sizes.end(), shape.begin(), shape.end());
      }
    } else {
      const int64_t first = index_at(1, at);
      const int64_t length =
          node_.children.size() > 2 ? index_at(2, at) : index_at(1, at + 1) - first;
      extents.add(first * step, length * step);
      items.sizes.push_back(length);
      items.sizes.insert(items.sizes.end(), inner.begin(), inner.end());
    }
  }
  extents.read(values.data, items);
  return items;
}

}  // namespace tdstore::convert
