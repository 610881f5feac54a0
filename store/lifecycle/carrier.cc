#include "store/lifecycle/carrier.h"

#include <numeric>

#include "store/schema/batch_fields.h"

namespace tdstore::core {

FillCarrier::FillCarrier(Session& target, Session& source, KeyMap new_name)
    : target_(target), source_(source), new_name_(std::move(new_name)) {
  add_tables();
}

void FillCarrier::add_tables() {
  const std::shared_ptr<const format::Manifest> manifest = source_.ring().manifest();
  for (const Schema& schema : std::span(manifest->late_tables).subspan(tables_.size())) {
    bool is_wanted = false;
    for (size_t i = 1; i < schema.size(); ++i)
      is_wanted = is_wanted || (!schema[i].is_group && new_name_(key_of(schema, i)));
    std::optional<EditedSchema> names;
    if (is_wanted) target_.late_keys().add(names.emplace(edit_schema(schema, new_name_)).schema);
    tables_.push_back(std::move(names));
  }
}

void FillCarrier::carry(const Chunk& chunk, std::span<const int64_t> ids, int64_t first_new) {
  for (size_t number = 0; number < chunk.late.size(); ++number) {
    const LateChunk& late = chunk.late[number];
    const auto first = std::ranges::lower_bound(late.ids, ids.front());
    std::vector<int64_t> new_ids(first, std::ranges::upper_bound(late.ids, ids.back()));
    if (!tables_[number] || new_ids.empty()) continue;
    for (int64_t& id : new_ids) {
      const auto found = std::ranges::lower_bound(ids, id);
      id = *found == id ? first_new + (found - ids.begin()) : kNoRow;
    }
    const int64_t skipped = first - late.ids.begin();
    const BatchFields rows(late.batch, *tables_[number], skipped, skipped + std::ssize(new_ids));
    target_.late_keys().fill(new_ids, rows.fields());
  }
}

Carrier::Name Carrier::note_name(Session& source, const std::shared_ptr<Ledger>& ledger) {
  Name name{ledger};
  try {
    const Window window = source.window();
    const int64_t stop = source.ring().shows_own_recovery()
                             ? std::min(window.head, ledger->header().trusted_below.get())
                             : window.head;
    ledger->header();
    const Stamps::Rows stamps(ledger->stamps(), window);
    name.acknowledged.slide_to(window.ids());
    for (int64_t id = window.tail; id < stop; ++id) name.acknowledged.set(id, stamps.has(id, true));
  } catch (const CorruptError&) {
    // The name then starts again from the oldest row. It may also have been dropped just now.
    const bool is_dropped = source.consumers().names()->find(ledger->name().name) != ledger;
    if (!source.home().options.salvage && !source.ring().shows_own_recovery() && !is_dropped) throw;
    name.is_readable = false;
  }
  return name;
}

Carrier::Carrier(Session& target, Session& source, bool with_late_keys)
    : target_(target), source_(source), fills_(target, source, [with_late_keys](const Key& key) {
        return with_late_keys ? std::optional(key) : std::nullopt;
      }) {
  const std::shared_ptr<const Consumers::Names> names = source.consumers().names();
  manifest_ = names->manifest;
  for (const std::shared_ptr<Ledger>& ledger : names->ledgers) {
    names_.push_back(note_name(source, ledger));
    target.consumers().add(ledger->name().name, ledger->name().may_skip);
  }
}

IdRange Carrier::append(const Chunk& chunk, IdRange ids, const Marks& marks) {
  const IdRange added = target_.append(chunk.rows_of(source_.table()->whole(), ids), marks);
  std::vector<int64_t> hidden(std::ranges::lower_bound(chunk.hidden, ids.start),
                              std::ranges::lower_bound(chunk.hidden, ids.stop));
  for (int64_t& id : hidden) id += added.start - ids.start;
  target_.hiding().set(hidden, true);
  if (!chunk.late.empty()) {
    std::vector<int64_t> all(ids.size());
    std::iota(all.begin(), all.end(), ids.start);
    fills_.add_tables();
    fills_.carry(chunk, all, added.start);
  }
  if (!names_.empty()) carry_acknowledgements(chunk, ids, added.start);
  return added;
}

// Where fills may have been lost, a row that lacks one is delivered again.
void Carrier::carry_acknowledgements(const Chunk& chunk, IdRange ids, int64_t first_new) {
  const bool may_lack_fills = source_.home().options.salvage || source_.ring().shows_own_recovery();
  const auto is_in_doubt = [&](int64_t id) {
    return may_lack_fills && std::ranges::any_of(chunk.late, [&](const LateChunk& late) {
             return !std::ranges::binary_search(late.ids, id);
           });
  };
  const Held writers = target_.ring().begin_write();
  const std::shared_ptr<const Consumers::Names> names = target_.consumers().names();
  for (size_t i = 0; i < names_.size(); ++i) {
    const Ledger::Rows rows(*names->ledgers[i], target_.window());
    for (const int64_t id : names_[i].acknowledged.list(ids)) {
      if (!is_in_doubt(id)) rows.acknowledge(first_new + id - ids.start);
    }
    rows.advance();
  }
  target_.consumers().count_change();
}

void Carrier::finish(bool keeps_ids) {
  fills_.add_tables();
  target_.rate().set_limit(manifest_->rate_limit);
  if (keeps_ids && (!names_.empty() || manifest_->rate_limit)) {
    const Held writers = target_.ring().begin_write();
    if (manifest_->rate_limit && !source_.ring().shows_own_recovery())
      target_.rate().copy_from(source_.rate());
    const std::shared_ptr<const Consumers::Names> names = target_.consumers().names();
    for (size_t i = 0; i < names_.size(); ++i) {
      if (names_[i].is_readable) names->ledgers[i]->copy_counts_from(*names_[i].source);
    }
    target_.consumers().count_change();
  }
  if (manifest_->is_finished) target_.set_finished(true);
}

}  // namespace tdstore::core
