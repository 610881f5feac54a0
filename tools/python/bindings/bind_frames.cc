// Frames of a JPEG key with their channels first, as vision models take them.

#include "format/wide_loop.h"
#include "store/memory/buffer_pool.h"
#include "store/memory/thread_pool.h"
#include "tools/python/bindings/numbers.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {
namespace {

TDSTORE_WIDE_LOOP void scale_to_one(const uint8_t* in, float* out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out[i] = static_cast<float>(in[i]) / 255;
}

// In recycled memory, since the page faults of a new tensor would cost more than decoding did.
core::Bytes as_floats(const core::Bytes& frames, int64_t count, int64_t frame_bytes) {
  core::check_fits_memory(static_cast<double>(count), 4 * frame_bytes);
  core::Bytes floats = core::allocate_bytes(4 * count * frame_bytes);
  core::for_each_index(count, 4 * count * frame_bytes, [&](size_t i) {
    scale_to_one(reinterpret_cast<const uint8_t*>(frames.get()) + i * frame_bytes,
                 reinterpret_cast<float*>(floats.get()) + i * frame_bytes, frame_bytes);
  });
  return floats;
}

// The decoder moves the channels while a frame is still in the cache, which is several times as
// fast as transposing the batch. None unless the key's rows are single JPEG frames.
nb::object get_channels_first(Store& self, nb::handle given_ids, nb::handle given_keys,
                              bool as_uint8) {
  const Ids ids(given_ids, "ids");
  const Keys keys = to_keys(given_keys);
  Shape shape = ids.shape;
  core::Bytes frames = self.call([&](Engine& store) -> core::Bytes {
    // A read of no rows tells how the key is stored.
    core::Entry entry = store.get({}, keys).schema->back();
    if (!entry.jpeg || format::byte_size(entry.dtype, entry.shape) != entry.jpeg->bytes())
      return nullptr;
    entry.jpeg->channels_first = entry.jpeg->channels > 1;
    shape.insert(shape.end(), {entry.jpeg->channels, entry.jpeg->height, entry.jpeg->width});
    const core::Batch files = store.get(ids.values, keys, core::Decode::all_but_jpeg);
    core::Bytes pixels =
        core::decode_frames(entry, files.columns.back().get(),
                            reinterpret_cast<const int64_t*>(files.sizes.back().get()), files.rows);
    return as_uint8 ? pixels : as_floats(pixels, files.rows, entry.jpeg->bytes());
  });
  if (!frames) return nb::none();
  return self.output().array(as_uint8 ? DType::uint8 : DType::float32, shape, std::move(frames));
}

}  // namespace

void bind_frames(nb::class_<Store>& type) {
  type.def("get_channels_first", get_channels_first, kAny, kAny, kAny);
}

}  // namespace tdstore::python
