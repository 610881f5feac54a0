#include "store/shards/joined.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "format/encoded.h"
#include "format/shape.h"
#include "format/text.h"
#include "store/encoded/padding.h"
#include "store/memory/buffer_pool.h"
#include "store/memory/thread_pool.h"
#include "store/os/waiting.h"
#include "store/rows/reshuffle.h"

namespace tdstore::core {
namespace {

void check_shards_agree(const Schema& first, const Schema& other) {
  const auto [ours, theirs] = std::ranges::mismatch(first, other);
  if (ours == first.end() && theirs == other.end()) return;
  fail<SchemaError>(
      "the shards disagree on key {}, so one was written or reshaped by its own path; make their "
      "schemas equal, or leave the key out with keys=",
      quote_key(key_of(ours == first.end() ? other : first, ours - first.begin())));
}

// Encoded frames lie as bytes values do.
format::Coding coding_of_pieces(const Entry& entry) {
  if (entry.is_variable()) return format::Coding(entry);
  return format::Coding({.shape = {entry.frames}, .kind = Entry::Kind::value, .rank = 1});
}

}  // namespace

bool has_pieces(const Batch& batch, size_t entry) {
  return entry < batch.sizes.size() && batch.sizes[entry];
}

std::pair<int64_t, int64_t> column_bytes(const Batch& batch, size_t entry) {
  const Entry& key = (*batch.schema)[entry];
  if (key.is_group) return {0, 0};
  if (!has_pieces(batch, entry)) return {batch.rows * format::byte_size(key.dtype, key.shape), 0};
  const format::Coding coding = coding_of_pieces(key);
  const int64_t pieces = batch.rows * coding.pieces;
  return {coding.bytes_of(reinterpret_cast<const int64_t*>(batch.sizes[entry].get()), pieces),
          pieces * coding.rank * 8};
}

int64_t bytes_of(const Batch& batch) {
  int64_t bytes = 0;
  for (size_t entry = 0; entry < batch.schema->size(); ++entry) {
    const auto [data, sizes] = column_bytes(batch, entry);
    bytes += data + sizes;
  }
  return bytes;
}

Joined::Joined(std::vector<Share> shares, JoinOptions options)
    : shares_(std::move(shares)), options_(std::move(options)) {
  // A shard that gives no item may not know the keys yet.
  const auto is_unused = [](const Share& share) { return share.places.empty(); };
  if (std::ranges::all_of(shares_, is_unused)) {
    shares_.resize(1);
  } else {
    std::erase_if(shares_, is_unused);
  }
  schema_ = std::make_shared<Schema>(unit_schema_of(shares_.front()));
  for (const Share& share : shares_) {
    check_shards_agree(*schema_, unit_schema_of(share));
    items_.resize(items_.size() + share.places.size());
  }
  for (int32_t number = 0; const Share& share : shares_) {
    if (std::ssize(share.places) > share.batch.rows)
      fail<ArgumentError>("a shard's reply has too few rows");
    for (int64_t index = 0; const int64_t place : share.places)
      items_.at(place) = {.share = number, .index = index++};
    ++number;
  }
  if (has_widths()) add_mask();
  index_ = find(options_.index_key);
  weight_ = find(options_.weight_key);
  if (has_widths()) mask_ = find(options_.mask_key);
  find_starts();
}

int64_t Joined::width_of(const Share& share) const {
  return has_widths() ? share.batch.schema->front().shape.front() : 1;
}

Schema Joined::unit_schema_of(const Share& share) const {
  Schema schema = *share.batch.schema;
  if (has_widths()) {
    for (Entry& entry : schema) {
      entry.shape.erase(entry.shape.begin());
      if (entry.compress || entry.jpeg) entry.frames /= width_of(share);
    }
  }
  return schema;
}

std::optional<size_t> Joined::find(const std::optional<std::string>& key) const {
  for (size_t i = 1; i < schema_->size(); ++i) {
    if ((*schema_)[i].parent == 0 && (*schema_)[i].name == key) return i;
  }
  return std::nullopt;
}

// A shard draws one length at a time, so its sampler may have seen no need for a mask.
void Joined::add_mask() {
  SliceOptions drawn = *options_.slices;
  drawn.length.resize(std::min<size_t>(drawn.length.size(), 1));
  if (!options_.mask_key || can_have_padding(drawn)) return;
  if (find(options_.mask_key)) {
    fail<SchemaError>(
        "the batch has a key {} already, so the sampler's needs another name: pass mask_key=",
        quote(*options_.mask_key));
  }
  const Shape shape = schema_->front().shape;
  schema_->push_back({.name = *options_.mask_key, .dtype = DType::boolean, .shape = shape});
  for (Share& share : shares_) {
    const int64_t bytes =
        share.batch.rows * width_of(share) * format::byte_size(DType::boolean, shape);
    std::memset(share.batch.columns.emplace_back(allocate_bytes(bytes)).get(), 1, bytes);
  }
}

void Joined::find_starts() {
  starts_.resize(schema_->size());
  for (size_t entry = 0; entry < schema_->size(); ++entry) {
    if (!has_pieces(shares_.front().batch, entry)) continue;
    const format::Coding coding = coding_of_pieces((*schema_)[entry]);
    for (const Share& share : shares_) {
      std::vector<int64_t>& starts = starts_[entry].emplace_back(1);
      const auto* sizes = reinterpret_cast<const int64_t*>(share.batch.sizes[entry].get());
      for (int64_t left = std::ssize(share.places) * width_of(share); left > 0; --left) {
        starts.push_back(starts.back() + coding.bytes_of(sizes, coding.pieces));
        sizes += coding.pieces * coding.rank;
      }
    }
  }
}

// A shard pads whole episodes to the longest that it drew, which may be in another batch.
int64_t Joined::steps_in(Unit item) const {
  const Share& share = shares_[item.share];
  const int64_t width = width_of(share);
  if (!options_.slices->length.empty() || !(index_ || mask_)) return width;
  const int64_t repeats = format::byte_size(DType::uint8, schema_->front().shape);
  const auto is_real = [&](int64_t step) {
    const int64_t at = (item.index * width + step) * repeats;
    if (mask_) return share.batch.columns[*mask_].get()[at] != std::byte{0};
    return reinterpret_cast<const int64_t*>(share.batch.columns[*index_].get())[at] >= 0;
  };
  int64_t steps = width;
  while (repeats > 0 && steps > 1 && !is_real(steps - 1)) --steps;
  return steps;
}

void Joined::copy_dense(size_t entry, std::span<const Unit> units, Batch& out) const {
  const int64_t bytes = format::byte_size((*schema_)[entry].dtype, (*schema_)[entry].shape);
  const int64_t total = std::ssize(units) * bytes;
  check_fits_memory(static_cast<double>(units.size()), bytes);
  out.columns[entry] = allocate_bytes(total);
  if (total == 0) return;
  if (total >= os::kLongWorkBytes) os::before_long_work();
  for_each_index(units.size(), total, [&](size_t i) {
    const std::byte* column = shares_[units[i].share].batch.columns[entry].get();
    std::memcpy(out.columns[entry].get() + i * bytes, column + units[i].index * bytes, bytes);
  });
}

void Joined::copy_pieces(size_t entry, std::span<const Unit> units, Batch& out) const {
  const format::Coding coding = coding_of_pieces((*schema_)[entry]);
  const int64_t size_bytes = coding.pieces * coding.rank * 8;
  const auto data_of = [&](const Unit& unit) {
    const std::vector<int64_t>& starts = starts_[entry][unit.share];
    return std::span(shares_[unit.share].batch.columns[entry].get() + starts[unit.index],
                     starts[unit.index + 1] - starts[unit.index]);
  };
  int64_t total = 0;
  for (const Unit& unit : units) total += std::ssize(data_of(unit));
  out.sizes.resize(out.columns.size());
  std::byte* data = (out.columns[entry] = allocate_bytes(total)).get();
  std::byte* sizes = (out.sizes[entry] = allocate_bytes(std::ssize(units) * size_bytes)).get();
  for (const Unit& unit : units) {
    data = std::ranges::copy(data_of(unit), data).out;
    sizes = std::copy_n(shares_[unit.share].batch.sizes[entry].get() + unit.index * size_bytes,
                        size_bytes, sizes);
  }
  if ((*schema_)[entry].is_variable()) return;
  os::before_long_work();
  const Bytes frame_sizes = std::exchange(out.sizes[entry], nullptr);
  out.columns[entry] = decode_frames((*schema_)[entry], out.columns[entry].get(),
                                     reinterpret_cast<const int64_t*>(frame_sizes.get()),
                                     std::ssize(units) * coding.pieces);
}

// A sampler's key has one value for each unit, which fills a row's own batch size.
template <class T, class Change>
void Joined::edit(std::optional<size_t> entry, std::span<const Unit> units, Batch& out,
                  const Change& change) const {
  if (!entry) return;
  const int64_t repeats = format::byte_size(DType::uint8, (*schema_)[*entry].shape);
  auto* values = reinterpret_cast<T*>(out.columns[*entry].get());
  for (const Unit& unit : units) {
    for (int64_t i = 0; i < repeats; ++i, ++values) *values = change(unit, *values);
  }
}

Batch Joined::take(IdRange places, double beta) const {
  if (places.start < 0 || places.size() < 0 || places.stop > size())
    fail<OutOfRangeError>("the shards gave {} rows, and not {}", size(), places.stop);
  std::span<const Unit> units = std::span(items_).subspan(places.start, places.size());
  Batch out{schema_, places.size(), std::vector<Bytes>(schema_->size())};
  std::vector<Unit> steps;
  if (has_widths()) {
    int64_t width = 0;
    for (const Unit& item : units) width = std::max(width, steps_in(item));
    for (const Unit& item : units) {
      const int64_t own = width_of(shares_[item.share]);
      for (int64_t step = 0; step < width; ++step)
        steps.push_back({item.share, step >= own, item.index * own + std::min(step, own - 1)});
    }
    units = steps;
    out.schema = with_leading_shape(*schema_, {&width, 1});
  }
  for (size_t entry = 0; entry < schema_->size(); ++entry) {
    if (has_pieces(shares_.front().batch, entry)) {
      copy_pieces(entry, units, out);
    } else if (!(*schema_)[entry].is_group) {
      copy_dense(entry, units, out);
    }
  }
  edit<int64_t>(index_, units, out, [&](const Unit& unit, int64_t id) {
    return unit.is_padding || id < 0 ? -1 : id + shares_[unit.share].id_offset;
  });
  edit<bool>(mask_, units, out,
             [](const Unit& unit, bool is_real) { return is_real && !unit.is_padding; });
  edit<float>(weight_, units, out, [&](const Unit& unit, float weight) {
    return static_cast<float>(std::pow(weight * shares_[unit.share].weight_scale, beta));
  });
  return out;
}

}  // namespace tdstore::core
