#include "store/encoded/undecoded.h"

#include <atomic>

#include "format/shape.h"
#include "store/encoded/compression.h"
#include "store/memory/buffer_pool.h"
#include "store/memory/thread_pool.h"
#include "store/schema/jpeg_files.h"

namespace tdstore::core {

std::shared_ptr<const Selection> with_decoding(std::shared_ptr<const Selection> keys,
                                               Decode decode) {
  if (decode == Decode::all || !keys->has_encoded) return keys;
  Schema schema = *keys->schema;
  const auto result = std::make_shared<Selection>();
  for (Selection::Leaf leaf : keys->leaves) {
    Entry& entry = schema[leaf.position];
    const Shape& batch_size = schema[entry.parent].shape;
    leaf.stays_encoded = entry.jpeg || (decode == Decode::all_but_frames && entry.compress &&
                                        !entry.is_variable() && batch_size.empty());
    result->add(leaf);
    if (!leaf.stays_encoded) continue;
    entry = {.name = entry.name,
             .parent = entry.parent,
             .shape = shape_of_stack(entry, batch_size.size()),
             .kind = Entry::Kind::value,
             .rank = 1};
  }
  result->schema = std::make_shared<Schema>(std::move(schema));
  return result;
}

Bytes decode_frames(const Entry& stored, const std::byte* values, const int64_t* sizes,
                    int64_t count) {
  const format::Coding coding(stored);
  check_fits_memory(static_cast<double>(count), coding.unit_bytes);
  Bytes out = allocate_bytes(count * coding.unit_bytes);
  std::vector<std::span<const std::byte>> frames;
  for (const int64_t size : std::span(sizes, count))
    frames.emplace_back(std::exchange(values, values + size), size);
  std::atomic<bool> is_sound = true;
  for_each_index(count, kDecodeCost * count * coding.unit_bytes, [&](size_t i) {
    const std::span pixels(out.get() + i * coding.unit_bytes, coding.unit_bytes);
    if (frames[i].empty() || !decode_piece(frames[i].subspan(1), coding, pixels)) is_sound = false;
  });
  if (!is_sound)
    fail<CorruptError>("a frame of {} is damaged; verify() names its row", quote(stored.name));
  return out;
}

}  // namespace tdstore::core
