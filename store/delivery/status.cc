#include "store/delivery/status.h"

#include "store/rows/driver.h"

namespace tdstore::core {
namespace {

Keys keys_lacking(Session& session, Ledger& ledger, const Ledger::Rows& rows) {
  const int64_t id = ledger.header().lacking_row.get() - 1;
  const int64_t number = ledger.header().lacking_table.get();
  if (id < rows.position() || id >= rows.window().head || number >= session.late_keys().count())
    return {};
  LateTable& table = session.late_keys().table(static_cast<int32_t>(number));
  if (rows.is_done(id) || LateTable::Filled(table, rows.window()).has(id)) return {};
  Keys keys;
  const WholeTable& late = table.keys().whole();
  for (const Selection::Leaf& leaf : late.leaves) keys.push_back(key_of(*late.schema, leaf.entry));
  return keys;
}

ConsumerStatus describe_name(Session& session, Ledger& ledger, const Window& window) {
  const Ledger::Rows rows(ledger, window);
  ConsumerStatus status{.name = ledger.name().name,
                        .may_skip = ledger.name().may_skip,
                        .members = ledger.count_members(),
                        .skipped = ledger.header().skipped_rows.get(),
                        .position = window.head,
                        .waits_for = keys_lacking(session, ledger, rows)};
  std::map<Ledger::Member, bool> is_alive;
  for (int64_t id = rows.position(); id < window.head; ++id) {
    if (rows.is_done(id)) continue;
    status.position = std::min(status.position, id);
    const Ledger::Member member = rows.hold(id).member;
    if (member != 0 && !is_alive.contains(member)) is_alive[member] = ledger.is_alive(member);
    ++(member != 0 && is_alive[member] ? status.held : status.waiting);
  }
  status.done = std::max<int64_t>(
      window.head - ledger.header().first_id.get() - status.held - status.waiting, 0);
  return status;
}

}  // namespace

std::vector<ConsumerStatus> describe_consumers(Session& session) {
  if (!session.consumers().is_declared()) return {};
  return retry(session, [&](const Reading& reading, const Retries& /*retries*/) {
    const std::shared_ptr<const Consumers::Names> names = session.consumers().names();
    std::optional<std::vector<ConsumerStatus>> all(std::in_place);
    try {
      for (const std::shared_ptr<Ledger>& ledger : names->ledgers)
        all->push_back(describe_name(session, *ledger, reading.window()));
    } catch (const Error&) {
      if (session.consumers().names() == names) throw;
      all.reset();  // a name has been dropped meanwhile
    }
    return all;
  });
}

}  // namespace tdstore::core
