// The calls of core::Store that deal with rows around a row.

#include "tdstore/core/steps.h"

#include "store/episodes/step_finder.h"
#include "store/handle.h"
#include "store/memory/buffer_pool.h"
#include "store/rows/driver.h"
#include "store/rows/reshuffle.h"
#include "store/schema/ids.h"

namespace tdstore::core {
namespace {

constexpr int64_t kStepsPerChunk = 256;

Shape broadcast_shape(std::span<const int64_t> ids, std::span<const int64_t> offsets) {
  Shape shape(std::max(ids.size(), offsets.size()), 1);
  std::ranges::copy_backward(ids, shape.end());
  for (size_t i = 0; i < offsets.size(); ++i) {
    int64_t& size = shape[shape.size() - offsets.size() + i];
    if (size != 1 && offsets[i] != 1 && size != offsets[i]) {
      fail<ArgumentError>(
          "ids of shape {} and offsets of shape {} do not broadcast; to apply every offset to "
          "every id, pass ids[..., None]",
          shape_text(ids), shape_text(offsets));
    }
    if (size == 1) size = offsets[i];
  }
  return shape;
}

// Writes the values to `out`, repeated so that they fill `shape`.
void broadcast_into(const GivenIds& given, const Shape& shape, int64_t* out) {
  const size_t missing = shape.size() - given.shape.size();
  const int64_t* next = given.values.data();
  const auto fill = [&](const auto& self, size_t dim) -> void {
    if (dim == shape.size()) {
      *out++ = *next++;
      return;
    }
    const bool repeats = dim < missing || given.shape[dim - missing] == 1;
    const int64_t* const first = next;
    for (int64_t i = 0; i < shape[dim]; ++i) {
      if (repeats) next = first;
      self(self, dim + 1);
    }
  };
  fill(fill, 0);
}

// Calls `visit(finder, i)` for each of the ids. It returns the oldest row that its answer rests on,
// and is called again under a new reading if a writer has overtaken that row.
template <class Visit>
void visit_live_rows(Session& session, std::span<const int64_t> ids, const Visit& visit) {
  session.episodes().require();
  const int64_t count = std::ssize(ids);
  if (count > 64 * kStepsPerChunk) os::before_long_work();
  for (int64_t done = 0; done < count;) {
    if (done > 0) os::check_interrupt();
    done = retry(session, [&](const Reading& reading, const Retries& /*retries*/) {
      const int64_t stop = std::min(done + 16 * kStepsPerChunk, count);
      reading.check_live(ids.subspan(done, stop - done));
      StepFinder finder(session.episodes(), reading);
      int64_t i = done;
      for (; i < stop; ++i) {
        if ((i - done) % kStepsPerChunk == 0)
          finder.trail().prefetch_links(ids.subspan(i, std::min(kStepsPerChunk, stop - i)));
        if (!reading.is_whole(visit(finder, i))) break;
      }
      return i > done ? std::optional(i) : std::nullopt;
    });
  }
}

}  // namespace

Shifted Store::shift(const GivenIds& ids, const GivenIds& offsets) const {
  const Handle::Use session(*handle_);
  const Shape shape = broadcast_shape(ids.shape, offsets.shape);
  double wanted = 1;
  for (const int64_t size : shape) wanted *= static_cast<double>(size);
  check_fits_memory(wanted, 3 * sizeof(int64_t));
  const auto count = static_cast<int64_t>(wanted);
  std::vector<int64_t> from(count);
  std::vector<int64_t> steps(count);
  if (count > 0) {
    broadcast_into(ids, shape, from.data());
    broadcast_into(offsets, shape, steps.data());
  }
  Shifted shifted{shape, allocate_bytes(count * int64_t{sizeof(int64_t)}), allocate_bytes(count)};
  visit_live_rows(*session, from, [&](StepFinder& finder, int64_t i) {
    const Reached reached = finder.nearest(from[i], steps[i]);
    reinterpret_cast<int64_t*>(shifted.ids.get())[i] = reached.id;
    reinterpret_cast<bool*>(shifted.mask.get())[i] = reached.steps == steps[i];
    return std::min(from[i], reached.id);
  });
  return shifted;
}

Located Store::locate(std::span<const int64_t> ids) const {
  const auto bytes = static_cast<int64_t>(ids.size_bytes());
  Located located{allocate_bytes(bytes), allocate_bytes(bytes)};
  visit_live_rows(*Handle::Use(*handle_), ids, [&](StepFinder& finder, int64_t i) {
    const Link link = finder.trail().link(ids[i]);
    reinterpret_cast<int64_t*>(located.episodes.get())[i] = link.episode;
    reinterpret_cast<int64_t*>(located.steps.get())[i] = static_cast<int64_t>(link.step);
    return ids[i];
  });
  return located;
}

Batch Store::get_in_shape(const GivenIds& ids, const Keys& keys, Decode decode) const {
  Batch batch = get(ids.values, keys, decode);
  if (ids.shape.size() <= 1) return batch;
  batch.rows = ids.shape[0];
  batch.schema = with_leading_shape(*batch.schema, ids.shape.subspan(1));
  return batch;
}

}  // namespace tdstore::core
