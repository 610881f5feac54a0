// The calls of core::Store for late keys, consumers and the rate limit.
#include "store/arguments.h"
#include "store/delivery/status.h"
#include "store/handle.h"
#include "store/rows/gate.h"
#include "store/samplers/pace.h"
#include "store/schema/trial.h"
#include "tdstore/core/store.h"

namespace tdstore::core {

void Store::add_late_keys(Fields example, const LateKeyOptions& options) {
  const Handle::Use session(*handle_);
  session->home().check_writable();
  const format::Manifest declared{
      .end_keys = Keys(), .episode_key = Key(), .encodings = {.ragged = options.ragged}};
  session->late_keys().add(Trial(example, Form::row, declared).schema());
}

std::vector<bool> Store::fill(std::span<const int64_t> ids, Fields batch) {
  return Handle::Use(*handle_)->late_keys().fill(ids, batch);
}

std::vector<bool> Store::filled(std::span<const int64_t> ids, const Keys& keys) const {
  const Handle::Use session(*handle_);
  if (ids.empty() && session->table() == nullptr) return {};
  const std::shared_ptr<const Selection> selection = session->table_or_fail().select(keys);
  const Reading reading(session->ring());
  const Window& window = reading.window();
  const LateKeys::Needs needs(session->late_keys(), selection->late_tables, window);
  std::vector<bool> has_keys(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    check_id_given_out(window, ids[i]);
    has_keys[i] = ids[i] >= window.tail && needs.are_met(ids[i]);
  }
  return has_keys;
}

Keys Store::late_keys() const {
  const std::shared_ptr<const format::Manifest> manifest = Handle::Use(*handle_)->ring().manifest();
  Keys keys;
  for (const Schema& table : manifest->late_tables) {
    for (size_t i = 1; i < table.size(); ++i) {
      if (!table[i].is_group) keys.push_back(key_of(table, i));
    }
  }
  return keys;
}

std::shared_ptr<const Schema> Store::schema_with_late_keys() const {
  const Handle::Use session(*handle_);
  return session->table() == nullptr ? nullptr : session->table_or_fail().with_late_keys()->schema;
}

void Store::finish() { Handle::Use(*handle_)->set_finished(true); }
void Store::resume() { Handle::Use(*handle_)->set_finished(false); }
bool Store::finished() const { return Handle::Use(*handle_)->ring().manifest()->is_finished; }

std::vector<ConsumerStatus> Store::consumers() const {
  return describe_consumers(*Handle::Use(*handle_));
}

void Store::drop_consumer(const std::string& name) {
  Handle::Use(*handle_)->consumers().drop(name);
}

std::optional<RateLimit> Store::rate_limit() const { return Handle::Use(*handle_)->rate().limit(); }

void Store::set_rate_limit(const std::optional<RateLimit>& limit) {
  Handle::Use(*handle_)->rate().set_limit(limit);
}

bool Store::can_append(int64_t rows) const {
  if (rows < 1) fail<ArgumentError>("rows must be at least 1, but is {}", rows);
  return core::can_append(*Handle::Use(*handle_), rows);
}

bool Store::can_sample() const { return core::can_sample(*Handle::Use(*handle_)); }

double Store::charge_samples(int64_t rows) {
  const Handle::Use session(*handle_);
  const Held writers = session->ring().begin_write();
  Rate& rate = session->rate();
  const std::optional<RateLimit> limit = rate.limit();
  if (!limit) fail<ArgumentError>("{} has no rate limit", session->home().name());
  if (rows != 0) rate.charge(std::clamp(rows, -format::kMaxRows, format::kMaxRows));
  return rate.excess(*limit, session->window());
}

}  // namespace tdstore::core
