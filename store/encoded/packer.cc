#include "store/encoded/packer.h"

#include <cstring>
#include <numeric>
#include <unordered_map>

#include "format/checksum.h"
#include "format/mix_bits.h"
#include "store/encoded/compression.h"
#include "store/encoded/segment_writer.h"
#include "store/memory/buffer_pool.h"
#include "store/memory/thread_pool.h"

namespace tdstore::core {
namespace {

bool has_same_bytes(std::span<const std::byte> one, std::span<const std::byte> other) {
  return one.size() == other.size() &&
         (one.data() == other.data() || std::memcmp(one.data(), other.data(), one.size()) == 0);
}

bool is_stored_form_of(std::span<const std::byte> stored, const format::Coding& coding,
                       std::span<const std::byte> piece) noexcept {
  if (stored.size() >= piece.size()) return has_same_bytes(stored, piece);
  const std::unique_ptr<std::byte[]> decoded(new (std::nothrow) std::byte[piece.size()]);
  const std::span out(decoded.get(), piece.size());
  return decoded && decode_piece(stored, coding, out) && has_same_bytes(out, piece);
}

}  // namespace

Packer::Packer(Segments& segments, RecentPieces& recent, const Reading& reading,
               const WholeTable& table, const Rows& rows)
    : segments_(segments), recent_(recent), table_(table), rows_(rows) {
  for (size_t leaf = 0; leaf < table.leaves.size(); ++leaf) {
    if (table.leaves[leaf].coding != nullptr) leaves_.push_back(leaf);
  }
  split_rows();
  if (total_bytes_ >= os::kLongWorkBytes / 4) os::before_long_work();
  find_repeats();
  find_stored(reading);
  std::vector<Content*> fresh;
  int64_t cost = 0;
  for (size_t i = 0; i < contents_.size(); ++i) {
    Content& content = contents_[i];
    if (first_same_[i] != i || content.place || content.came_stored) continue;
    fresh.push_back(&content);
    cost += std::ssize(content.bytes) * (content.coding->codec_id() != 0 ? 16 : 1);
  }
  for_each_index(fresh.size(), cost, [&](size_t i) { prepare(*fresh[i]); });
}

void Packer::split_rows() {
  std::vector<const std::byte*> next;
  next.reserve(leaves_.size());
  for (const size_t leaf : leaves_) next.push_back(rows_.columns[leaf]);
  for (int64_t row = 0; row < rows_.count; ++row) {
    int64_t row_bytes = 0;
    for (size_t i = 0; i < leaves_.size(); ++i) {
      const Selection::Leaf& leaf = table_.leaves[leaves_[i]];
      const format::Coding& coding = *leaf.coding;
      const StoredPiece* copies = rows_.stored_of(leaves_[i]);
      for (int64_t piece = 0; piece < coding.pieces; ++piece) {
        if (copies != nullptr) {
          const StoredPiece& copy = copies[row * coding.pieces + piece];
          contents_.push_back(
              {.bytes = copy.bytes, .coding = &coding, .came_stored = true, .stored = copy});
          row_bytes += std::ssize(copy.bytes);
          continue;
        }
        const int64_t bytes =
            next[i] == nullptr
                ? 0
                : coding.bytes_of(rows_.sizes_of(leaves_[i], coding, row * coding.pieces + piece),
                                  1);
        contents_.push_back({{next[i], static_cast<size_t>(bytes)}, &coding});
        next[i] += bytes;
        row_bytes += bytes;
      }
      if (row_bytes > format::kMaxEncodedRowBytes) {
        fail<SchemaError>(
            "with {}, the encoded keys of row {} of the batch pass the limit of {} bytes; split "
            "the row",
            quote_key(key_of(*table_.schema, leaf.entry)), row, format::kMaxEncodedRowBytes);
      }
    }
    total_bytes_ += row_bytes;
  }
  first_same_.resize(contents_.size());
  std::iota(first_same_.begin(), first_same_.end(), 0);
}

void Packer::find_repeats() {
  const auto can_share = [](const Content& content) {
    return content.coding->is_shared && !content.bytes.empty();
  };
  if (std::ranges::none_of(contents_, can_share)) return;
  // The seed keeps keys that are encoded differently from sharing.
  for_each_index(contents_.size(), total_bytes_, [&](size_t i) {
    Content& content = contents_[i];
    if (!can_share(content)) return;
    const uint64_t seed = content.coding->codec_id();
    content.hash = content.came_stored
                       ? (content.bytes.size() << 32 | content.stored.hash) ^ format::mix_bits(seed)
                       : format::checksum(content.bytes.data(), content.bytes.size(), seed);
    content.hash |= uint64_t{1} << 63;
  });
  std::unordered_map<uint64_t, size_t> firsts;
  for (size_t i = 0; i < contents_.size(); ++i) {
    if (contents_[i].hash != 0)
      first_same_[i] = firsts.try_emplace(contents_[i].hash, i).first->second;
  }
  for_each_index(contents_.size(), total_bytes_, [&](size_t i) {
    const Content& first = contents_[first_same_[i]];
    if (first_same_[i] != i && (first.coding->codec_id() != contents_[i].coding->codec_id() ||
                                first.came_stored != contents_[i].came_stored ||
                                !has_same_bytes(first.bytes, contents_[i].bytes)))
      first_same_[i] = i;
  });
}

// A segment may be freed during the comparison. It is then out of reach by step 2.
void Packer::find_stored(const Reading& reading) {
  std::vector<Content*> candidates;
  std::vector<Place> places;
  int64_t bytes = 0;
  {
    const std::lock_guard lock(recent_.mutex_);
    for (size_t i = 0; i < contents_.size(); ++i) {
      if (contents_[i].hash == 0 || first_same_[i] != i) continue;
      const RecentPieces::Slot& slot = recent_.slot(contents_[i].hash);
      if (slot.content_hash != contents_[i].hash) continue;
      candidates.push_back(&contents_[i]);
      places.push_back(slot.place);
      bytes += std::ssize(contents_[i].bytes);
    }
  }
  std::vector<Bytes> mappings;
  const std::vector<const std::byte*> stored = segments_.find(reading, places, mappings);
  for_each_index(candidates.size(), bytes, [&](size_t i) {
    Content& content = *candidates[i];
    if (stored[i] == nullptr) return;
    const std::span candidate(stored[i], places[i].size);
    const format::Coding& coding = *content.coding;
    if (coding.jpeg) prepare(content);
    if (coding.is_compressed && !content.came_stored
            ? is_stored_form_of(candidate, coding, content.bytes)
            : has_same_bytes(candidate, coding.jpeg ? content.stored.bytes : content.bytes))
      content.place = places[i];
  });
}

void Packer::prepare(Content& content) {
  if (content.stored.bytes.empty())
    content.stored = encode_piece(content.bytes, *content.coding, content.compressed);
}

const Rows& Packer::write(int64_t first_id) {
  packed_ = {.count = rows_.count, .columns = rows_.columns};
  std::vector<std::byte*> next;
  for (const size_t leaf : leaves_) {
    const int64_t bytes = rows_.count * table_.leaves[leaf].column->row_bytes();
    packed_.columns[leaf] =
        next.emplace_back(packed_.casts.emplace_back(allocate_bytes(bytes)).get());
  }
  Segments::Writer writer(segments_, first_id);
  size_t at = 0;
  for (int64_t row = 0; row < rows_.count; ++row) {
    const int64_t id = first_id + row;
    writer.begin_row(id);
    for (size_t i = 0; i < leaves_.size(); ++i) {
      const format::Coding& coding = *table_.leaves[leaves_[i]].coding;
      for (int64_t piece = 0; piece < coding.pieces; ++piece, next[i] += coding.reference_bytes()) {
        Content& content = contents_[first_same_[at++]];
        const bool is_shared = content.place && writer.is_in_reach(*content.place, id);
        if (!is_shared) {
          prepare(content);
          check_encoded(content.bytes, content.stored);
          content.place = writer.add(content.stored.bytes, content.stored.hash);
        }
        const Place& place = *content.place;
        const format::Reference reference{
            static_cast<uint32_t>(id - place.segment), static_cast<uint32_t>(place.offset),
            static_cast<uint32_t>(place.size), is_shared ? 1U : 0U, place.hash};
        std::memcpy(next[i], &reference, sizeof(reference));
        auto* sizes = reinterpret_cast<int64_t*>(next[i] + sizeof(reference));
        const int64_t* given = rows_.sizes_of(leaves_[i], coding, row * coding.pieces + piece);
        for (int64_t dim = 0; dim < coding.rank; ++dim)
          sizes[dim] = given == nullptr ? 0 : given[dim];
      }
    }
  }
  writer.finish();
  return packed_;
}

void Packer::remember() const {
  const std::lock_guard lock(recent_.mutex_);
  for (const Content& content : contents_) {
    if (content.hash != 0 && content.place)
      recent_.slot(content.hash) = {content.hash, *content.place};
  }
}

}  // namespace tdstore::core
