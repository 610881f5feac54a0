#include "store/hiding/hiding.h"

#include <algorithm>

namespace tdstore::core {
namespace {

constexpr int64_t kLongStampRows = 1 << 16;

}  // namespace

// Hiding and showing:
//  1. If a live row is to be hidden, declare the feature unless the store has it.
//  2. Take the write mutex, at a time when no snapshot needs the rows. None is evicted from now on.
//  3. Put the live rows' ids in the row log.
//  4. Set each row's stamp. After a death here, some rows have changed and the others have not.
//  5. Mark the row log done.
int64_t Hiding::set(std::span<const int64_t> ids, bool is_hidden) {
  ring_.home().check_writable();
  if (std::ssize(ids) >= kLongStampRows) os::before_long_work();
  const Window before = ring_.window();
  for (const int64_t id : ids) check_id_given_out(before, id);
  if (std::ranges::none_of(ids, [&](int64_t id) { return id >= before.tail; })) return 0;
  if (!is_declared()) {
    if (!is_hidden) return 0;
    ring_.declare(format::Feature::hiding, [&](format::Manifest& next, FlushLock& /*lock*/) {
      if (next.features.has(format::Feature::hiding)) return false;
      Stamps::create(ring_, format::kHiddenFile);
      return true;
    });
  }

  const Held writers = ring_.begin_write(touches_any_of(ids));
  const Window window = ring_.window();
  stamps_.file().reserve(window.extent());
  const Stamps::Rows rows(stamps_, window);
  int64_t changed = 0;
  ChangeCount& changes = shared().changes;
  const auto change = [&](size_t first, size_t stop) {
    changes.count();
    for (const int64_t id : ids.subspan(first, stop - first)) {
      if (id < window.tail) continue;
      os::step("hide: before a stamp");
      changed += rows.flag(id).value_or(true) != is_hidden ? 1 : 0;
      rows.set(id, is_hidden);
    }
    changes.count();
    os::step("hide: before the row log is done");
  };
  ring_.log_stamps(ids, window, std::cref(change));
  ring_.signal(Signal::room);  // no writer waits for a hidden row to be consumed
  return changed;
}

std::vector<int64_t> Hiding::list(const Reading& reading, IdRange ids,
                                  std::vector<int64_t>* damaged) {
  std::vector<int64_t> hidden;
  if (ids.size() <= 0 || !is_declared()) return hidden;
  if (ids.size() >= kLongStampRows) os::before_long_work();
  const Stamps::Rows rows(stamps_, reading.window());
  for (int64_t id = ids.start; id < ids.stop; ++id) {
    const std::optional<bool> flag = rows.flag(id);
    if (flag.value_or(true)) hidden.push_back(id);
    if (!flag && damaged != nullptr && reading.is_whole(id)) damaged->push_back(id);
    if ((id - ids.start + 1) % kLongStampRows == 0) os::check_interrupt();
  }
  hidden.erase(hidden.begin(), std::ranges::lower_bound(hidden, reading.oldest_whole()));
  return hidden;
}

void Hiding::check_file() {
  if (is_declared()) stamps_.file().check();
}

bool Hiding::has_changes(const Commit& /*last*/) const { return shared().changes.are_unflushed(); }

void Hiding::begin_flush() { changes_before_flush_ = shared().changes.now(); }

// Even without a new stamp, because appends lengthen the file.
void Hiding::sync(const Window& /*window*/) {
  if (!is_declared()) return;
  stamps_.file().sync();
  stamps_.file().touch();
}

void Hiding::end_flush(const Window& /*window*/) {
  shared().changes.mark_flushed(changes_before_flush_);
}

int64_t Hiding::oldest_not_overwritten(const Window& window) {
  return is_declared() ? stamps_.oldest_not_overwritten(window) : window.tail;
}

void Hiding::repair(const Window& window) {
  if (is_declared()) stamps_.file().repair(window);
}

bool Hiding::has_lost_rows(const Window& window) {
  return is_declared() && stamps_.has_lost_rows(window);
}

void Hiding::erase_lost_rows(const Window& window) {
  if (is_declared()) stamps_.erase_lost_rows(window);
}

void Hiding::mend_failed_sync(const std::function<void(const os::File&)>& rewrite) {
  if (is_declared()) stamps_.file().column().with_file(rewrite);
}

}  // namespace tdstore::core
