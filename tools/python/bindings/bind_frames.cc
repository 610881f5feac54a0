// Frames of a JPEG key with their channels first, as vision models take them.

#include "tools/python/bindings/numbers.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {
namespace {

// The decoder moves the channels while a frame is still in the cache, which is several times as
// fast as transposing the batch. None unless the key's rows are single JPEG frames.
nb::object get_channels_first(Store& self, nb::handle given_ids, nb::handle given_keys) {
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
    return core::decode_frames(entry, files.columns.back().get(),
                               reinterpret_cast<const int64_t*>(files.sizes.back().get()),
                               files.rows);
  });
  return frames ? self.output().array(DType::uint8, shape, std::move(frames)) : nb::none();
}

}  // namespace

void bind_frames(nb::class_<Store>& type) {
  type.def("get_channels_first", get_channels_first, kAny, kAny);
}

}  // namespace tdstore::python
