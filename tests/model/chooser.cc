#include "tests/model/chooser.h"

#include <algorithm>
#include <utility>

#include "tests/model/operations.h"

namespace tdstore::testing {

std::optional<int64_t> Chooser::capacity() {
  if (random_.one_in(4)) return std::nullopt;
  return random_.between(1, random_.one_in(2) ? 12 : largest_capacity_);
}

Operation Chooser::any(const Model& now) {
  const int64_t size = std::ssize(now.values);
  if (now.head > 0 && random_.one_in(7)) return hide(now);
  const int64_t percent = random_.below(100);
  if (percent < 4 && size > 0) return op::assign(random_.between(-size, size - 1), new_values(1));
  if (percent < 22 && now.head > 0) return update(now);
  if (percent < 27 && now.head > 0) return op::allocate(batch_size(now));
  if (percent < 32 && size > 0) return extend_from(now);
  if (percent < 55) return append(now);
  if (percent < 61 && now.head > 0) return edit_keys(now);
  if (percent < 75) return op::flush();
  if (percent < 84) return op::close();
  if (percent < 88) return op::clear();
  if (percent < 92) return op::set_attr("mark", new_values(1));
  if (percent < 96) return op::resize(capacity());
  return op::snapshot();
}

Operation Chooser::append(const Model& now) {
  const int64_t count = batch_size(now);
  const int64_t first = new_values(count);
  Operation operation = count == 1 && random_.one_in(2) ? op::add(first) : op::append(first, count);
  if (now.head == 0) operation.calls = 60;  // it also makes the columns
  return operation;
}

// The ids may repeat, and may have been evicted.
Operation Chooser::update(const Model& now) {
  // Often only the newest rows, since an update of unflushed ones does not sync its undo record.
  const int64_t lowest = std::max<int64_t>(random_.one_in(3) ? now.head - 3 : now.tail() - 2, 0);
  Values ids(random_.between(1, 6));
  for (int64_t& id : ids) id = random_.between(lowest, now.head - 1);
  return op::update(ids, new_values(std::ssize(ids)));
}

// Often the newest rows, whose stamps a power loss can leave without the rows themselves.
Operation Chooser::hide(const Model& now) {
  const int64_t lowest = std::max<int64_t>(random_.one_in(3) ? now.head - 3 : now.tail() - 2, 0);
  Values ids(random_.between(1, 6));
  for (int64_t& id : ids) id = random_.between(lowest, now.head - 1);
  if (now.hidden.empty() || !random_.one_in(3)) return op::hide(ids);
  ids.push_back(*now.hidden.rbegin());
  return op::hide(ids, false);
}

Operation Chooser::extend_from(const Model& now) {
  Values ids{random_.between(now.tail(), now.head - 1)};
  for (int64_t id = 0; (id = ids.back() + random_.between(1, 2)) < now.head && !random_.one_in(8);)
    ids.push_back(id);
  return op::extend_from(ids);
}

Operation Chooser::edit_keys(const Model& now) {
  if (now.added == Added::nowhere) return op::add_keys();
  return random_.one_in(2) ? op::drop_key(now.added) : op::rename_key(now.added);
}

int64_t Chooser::batch_size(const Model& now) {
  const int64_t most = now.capacity.value_or(std::min<int64_t>(largest_capacity_, 40));
  return random_.between(1, random_.one_in(4) ? most : (most + 3) / 4);
}

int64_t Chooser::new_values(int64_t count) {
  return std::exchange(next_value_, next_value_ + count);
}

}  // namespace tdstore::testing
