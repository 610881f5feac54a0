// The protocol of an append.
#pragma once

#include "store/ring/part.h"

namespace tdstore::core {

// By itself, this loop keeps its state in registers.
[[gnu::noinline]] inline void write_columns(const WholeTable& table, const Rows& rows,
                                            int64_t first_slot) {
  const int64_t count = rows.count;
  const std::byte* const* column = rows.columns.data();
  for (const Selection::Leaf& leaf : table.leaves) {
    leaf.column->write_round(first_slot, *column++, count);
    os::step("append: after a column");
  }
}

// Append:
//  1. Take the write mutex, and wait if a snapshot or an update still needs a row that would be
//     overwritten. Start again after waiting at the gate, unless the gate admits the rows.
//  2. Reserve disk space, and let each part do whatever else may fail.
//  3. Advance `tail` past the rows that will be overwritten. A reader that copied one of them sees
//     this when it checks afterwards.
//  4. Copy the rows, and let each part write what it keeps beside them. Record or void a claim.
//  5. Advance `head`. If the writer dies before this, the whole batch is absent.
//  6. Let each part tidy up. Then unlock, and wake those who wait for rows.
template <class Gate, class... Parts>
IdRange Ring::append(const WholeTable& table, const Rows& rows, Gate& gate, Parts&... parts) {
  const int64_t count = rows.count;
  LiveState& shared = live();
  const int64_t room = capacity_ - count;
  const Touches evicts = [&shared, room](IdRange pinned) {
    return shared.head.get() - room > pinned.start;
  };
  Held writers = begin_write(evicts, count);
  while (!gate.admits(count)) {
    gate.wait(std::move(writers));
    writers = begin_write(evicts, count);
  }
  const Window before = shared.window(capacity_);
  const int64_t head = before.head + count;
  if (head > format::kMaxRows) fail<ArgumentError>("{} has used up its 2^55 row ids", home_.name());
  const int64_t tail = std::max(before.tail, head - capacity_);
  NewRows added{table,
                &rows,
                before.head,
                before.slot(before.head),
                {capacity_, before.base, tail, head},
                {before.tail, tail}};

  reserve(table, std::min(head - before.base, capacity_));
  gate.reserve(added);
  (parts.reserve(added), ...);

  if (added.window.tail > before.tail) shared.tail.set_before_writing(added.window.tail);
  os::step("append: before the rows");
  try {
    write_columns(table, *added.rows, added.first_slot);
    gate.write(added);
    (parts.write(added), ...);
  } catch (...) {
    (parts.take_back(), ...);
    throw;
  }
  if (has_claim_.load(std::memory_order_relaxed)) {
    has_claim_.store(false, std::memory_order_relaxed);
    shared.claim_start.set(before.head);
    shared.claim_stop.set(head);
  } else if (shared.claim_start.get() == before.head) {
    shared.claim_stop.set(0);  // the claimed append died, and this one takes its ids
  }
  os::step("append: after the marks");

  shared.head.set(head);
  os::step("append: before unlocking");
  gate.tidy(added);
  (parts.tidy(added), ...);
  writers.reset();
  wake_waiters();
  return added.ids();
}

}  // namespace tdstore::core
