#include "store/samplers/row_reader.h"

namespace tdstore::core {

RowFormat::RowFormat(Session& session, const SamplerOptions& options,
                     const std::optional<NStep>& n_step, bool with_weights)
    : layout(session.table_or_fail(), options,
             {.weight = with_weights, .n_step = n_step.has_value()}) {
  if (n_step) transitions.emplace(session, layout, *n_step);
}

RowReader::RowReader(const RowFormat& format, Session& session, const Reading& reading,
                     int64_t count)
    : format_(format), reading_(reading) {
  const int64_t steps = format.transitions ? format.transitions->steps : 1;
  check_fits_memory(static_cast<double>(count), format.layout.selection->row_bytes + 32 * steps);
  ids.resize(count);
  if (steps == 1) return;
  trail_.emplace(session, reading.window());
  paths_.resize(count * steps);
}

std::optional<Batch> RowReader::copy(int64_t count, const Allocator& allocator) const {
  const Layout& layout = format_.layout;
  const std::span chosen(ids.data(), count);
  std::optional<Batch> batch;
  if (const std::optional<Transitions>& transitions = format_.transitions) {
    batch = allocate_batch(transitions->from_first, count, allocator);
    allocate_columns(transitions->from_last, *batch, allocator);
    const auto paths = trail_ ? std::span(paths_.data(), count * transitions->steps) : chosen;
    if (!transitions->copy(reading_, layout, paths, allocator, *batch)) return std::nullopt;
  } else {
    batch = allocate_batch(*layout.selection, count, allocator);
    reading_.copy(*layout.selection, chosen, *batch);
    if (!reading_.finish(*layout.selection, chosen, *batch)) return std::nullopt;
  }
  layout.put<int64_t>(*batch, layout.index, count, allocator, [&](int64_t i) { return ids[i]; });
  return batch;
}

void RowReader::fail_no_future(const Session& session) const {
  fail<EmptyError>(
      "no row of {} that could be drawn has {} steps of its episode written, or the "
      "episode's end; write more first, or lower n_step",
      quote(session.path.native()), format_.transitions->steps);
}

}  // namespace tdstore::core
