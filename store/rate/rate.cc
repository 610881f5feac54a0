#include "store/rate/rate.h"

#include <cmath>

#include "format/text.h"
#include "store/os/waiting.h"

namespace tdstore::core {

void Rate::start_counts(WordFile& file, const RateLimit& limit, const Window& window) {
  file.as<Counts>().first_id.set(window.head - std::min(window.size(), limit.min_size));
  file.as<Counts>().sampled.set(0);
  file.sync();
}

void Rate::set_limit(const std::optional<RateLimit>& limit) {
  ring_.home().check_writable();
  if (limit) check_fits_capacity(*limit, ring_.slots());
  if (limit == this->limit()) return;
  ring_.declare(format::Feature::rate_limit, [&](format::Manifest& next, FlushLock& /*lock*/) {
    if (std::exchange(next.rate_limit, limit) == limit) return false;
    // Once the manifest names the file, other handles may have it mapped.
    if (!next.features.has(format::Feature::rate_limit))
      WordFile::create(ring_.home(), format::kRateFile);
    WordFile file(ring_, format::kRateFile);
    if (limit) start_counts(file, *limit, ring_.window());
    return true;
  });
}

void check_fits_capacity(const RateLimit& limit, int64_t capacity) {
  format::check_rate_limit(limit);
  if (limit.min_size > capacity) {
    fail<ArgumentError>(
        "the rate limit's min_size {} can never be reached with a capacity of {}; lower the one or "
        "raise the other",
        limit.min_size, capacity);
  }
}

void Rate::copy_from(Rate& source) {
  const Counts& theirs = source.file_.as<Counts>();
  file_.as<Counts>().first_id.set(theirs.first_id.get());
  file_.as<Counts>().sampled.set(theirs.sampled.get());
  shared().changes.count();
}

// How far the balance is above the middle of its bounds.
double Rate::excess(const RateLimit& limit, const Window& window) {
  const Counts& counts = file_.as<Counts>();
  const int64_t appended = window.head - counts.first_id.get();
  return limit.samples_per_insert * static_cast<double>(appended - limit.min_size) -
         static_cast<double>(counts.sampled.get());
}

std::optional<std::string> Rate::obstacle_to_append() {
  const std::optional<RateLimit> now = limit();
  const Window window = ring_.window();
  if (!now || window.size() < now->min_size || is_draw_empty()) return std::nullopt;
  const double ahead = excess(*now, window) - now->error_buffer;
  if (ahead <= 0) return std::nullopt;
  return fmt::format("its rate limit waits until {:.0f} more rows have been sampled",
                     std::ceil(ahead));
}

std::optional<std::string> Rate::obstacle_to_sample() {
  const std::optional<RateLimit> now = limit();
  const Window window = ring_.window();
  if (!now || is_writer_waiting()) return std::nullopt;
  if (window.size() < now->min_size)
    return fmt::format("it has {} rows, and its rate limit waits for {}", window.size(),
                       now->min_size);
  const double behind = -excess(*now, window) - now->error_buffer;
  if (behind <= 0) return std::nullopt;
  return fmt::format("its rate limit waits until {:.0f} more rows have been appended",
                     std::ceil(behind / now->samples_per_insert));
}

void Rate::charge(int64_t rows_sampled) {
  Word& sampled = file_.as<Counts>().sampled;
  // A new limit may have come since the charge that this takes back.
  sampled.set(std::clamp<int64_t>(sampled.get() + rows_sampled, 0, Word::kMask));
  shared().changes.count();
  // Other samplers see a refund at the end of their slice. Waking them for it would keep two that
  // find nothing to draw busy.
  if (rows_sampled > 0) ring_.signal(Signal::room);
}

void Rate::note_empty_draw(bool is_empty) {
  if (is_draw_empty() == is_empty) return;
  shared().is_draw_empty.set(is_empty ? 1 : 0);
  ring_.signal(Signal::room);
}

bool Rate::is_writer_waiting() const {
  constexpr int64_t kFreshMs = 200;  // several slices of its wait
  const int64_t noted_ms = shared().writer_waited_ms.get();
  return noted_ms != 0 && os::monotonic_ns() / 1'000'000 - noted_ms < kFreshMs;
}

void Rate::note_writer_waiting(bool is_waiting) {
  if (!is_declared()) return;
  const bool was_waiting = is_writer_waiting();
  shared().writer_waited_ms.set(is_waiting ? os::monotonic_ns() / 1'000'000 : 0);
  if (is_waiting && !was_waiting) ring_.signal(Signal::rows);
}

void Rate::check_file() {
  if (is_declared()) file_.as<Counts>();
}

void Rate::sync(const Window& /*window*/) {
  if (!is_declared() || !shared().changes.are_unflushed()) return;
  file_.sync();
  file_.file().touch();
}

// The rows and the count of samples that a power loss has kept may be of different moments.
void Rate::repair(const Window& window) {
  if (!is_declared()) return;
  file_.repair();
  const std::optional<RateLimit> now = limit();
  if (now && std::abs(excess(*now, window)) > now->error_buffer) start_counts(file_, *now, window);
  file_.sync();
}

void Rate::mend_failed_sync(const std::function<void(const os::File&)>& rewrite) {
  if (is_declared()) rewrite(file_.file());
}

}  // namespace tdstore::core
