#include "store/convert/supplied.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "format/jpeg.h"
#include "format/shape.h"
#include "store/memory/buffer_pool.h"
#include "store/tree/streamed.h"

namespace tdstore::convert {
namespace {

// As in streamed.cc, a deleter is the one place in a node's data that can hold it.
struct SupplierHolder {
  void operator()(std::byte* /*data*/) const {}
  Supplier supplier;
};

}  // namespace

Node supplied_node(const Leaf& leaf, std::function<Items(Positions)> read, int64_t elements) {
  using Kind = Node::Kind;
  if (leaf.form == Leaf::Form::opaque)
    return {.kind = Kind::unreadable, .shape = leaf.shape, .text = leaf.why};
  Node node{.kind = Kind::tensor,
            .shape = leaf.shape,
            .dtype = leaf.dtype,
            .data = {nullptr, SupplierHolder{{std::move(read), leaf.origin}}}};
  if (leaf.form == Leaf::Form::values)
    node.kind = leaf.shape.empty() ? Kind::value : Kind::value_stack;
  if (leaf.form == Leaf::Form::ragged) {
    node.kind = Kind::ragged;
    node.children = {{Kind::tensor, "", {elements}, leaf.dtype},
                     {Kind::tensor, "", {leaf.items(), leaf.rank}, DType::int64}};
  }
  return node;
}

const Supplier* supplier_of(const Node& node) {
  const SupplierHolder* holder = std::get_deleter<SupplierHolder>(node.data);
  return holder == nullptr ? nullptr : &holder->supplier;
}

Node shifted(const Node& supplied, int64_t shift, int64_t count) {
  Leaf leaf = leaf_of({}, supplied);
  leaf.shape[0] = count;
  Node node = supplied_node(leaf, [shift, read = supplier_of(supplied)->read](Positions given) {
    std::vector<int64_t> positions(given.begin(), given.end());
    for (int64_t& position : positions) position += shift;
    return read(positions);
  });
  node.name = supplied.name;
  return node;
}

Node as_streamed(const Node& supplied) {
  constexpr int64_t kPageBytes = 16 << 10;
  constexpr int64_t kMostCachedBytes = 16 << 20;
  const Leaf leaf = leaf_of({}, supplied);
  const int64_t width = std::max<int64_t>(format::byte_size(leaf.dtype, leaf.item_shape()), 1);
  const int64_t page_items = std::max<int64_t>(kPageBytes / width, 1);
  const auto pages = std::make_shared<std::map<int64_t, Items>>();  // by their first items
  Node node = supplied;
  node.data =
      core::streamed([=, all = RowList{.count = leaf.items()}, read = supplier_of(supplied)->read](
                         int64_t offset, void* out, int64_t bytes) {
        for (int64_t done = 0; done < bytes; done += width) {
          const int64_t item = (offset + done) / width;
          const int64_t first = item - item % page_items;
          if (!pages->contains(first)) {
            if (std::ssize(*pages) * page_items * width > kMostCachedBytes) pages->clear();
            pages->emplace(first, read(all.chunk(first, page_items)));
          }
          std::memcpy(static_cast<std::byte*>(out) + done,
                      pages->at(first).data.get() + (item - first) * width, width);
        }
      });
  return node;
}

Items concatenate(std::vector<Items> parts) {
  if (parts.size() == 1) return std::move(parts[0]);
  Items all;
  for (const Items& part : parts) all.bytes += part.bytes;
  all.data = core::allocate_bytes(all.bytes);
  for (std::byte* out = all.data.get(); Items & part : parts) {
    out = std::copy_n(part.data.get(), part.bytes, out);
    all.count += part.count;
    all.sizes.insert(all.sizes.end(), part.sizes.begin(), part.sizes.end());
    std::ranges::move(part.values, std::back_inserter(all.values));
    all.has_bytes |= part.has_bytes;
    all.is_jpeg |= part.is_jpeg;
  }
  return all;
}

Items decoded(const Leaf& leaf, const Items& files) {
  const int64_t width = format::byte_size(leaf.dtype, leaf.item_shape());
  Items pixels{files.count, core::allocate_bytes(files.count * width), files.count * width};
  const std::byte* next = files.data.get();
  for (int64_t i = 0; i < files.count; next += files.sizes[i++]) {
    const std::optional<core::JpegFrame> frame = format::jpeg_frame_of(leaf.item_shape());
    if (!frame || !format::decode_jpeg(std::span(next, files.sizes[i]).subspan(1), *frame,
                                       pixels.data.get() + i * width)) {
      fail<CorruptError>("a frame of {} is not a sound JPEG image of the shape {}",
                         quote_key(leaf.key), shape_text(leaf.item_shape()));
    }
  }
  return pixels;
}

}  // namespace tdstore::convert
