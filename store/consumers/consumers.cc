#include "store/consumers/consumers.h"

#include "format/text.h"

namespace tdstore::core {

std::shared_ptr<Ledger> Consumers::Names::find(std::string_view name) const {
  const auto found = std::ranges::find_if(
      ledgers, [&](const auto& ledger) { return ledger->name().name == name; });
  return found == ledgers.end() ? nullptr : *found;
}

std::shared_ptr<const Consumers::Names> Consumers::names() {
  const std::lock_guard lock(mutex_);
  std::shared_ptr<const format::Manifest> manifest = ring_.manifest();
  if (names_->manifest == manifest) return names_;
  Names next{std::move(manifest), {}};
  for (const format::ConsumerName& name : next.manifest->consumers) {
    const std::shared_ptr<Ledger> known = names_->find(name.name);
    next.ledgers.push_back(known && known->name().number == name.number
                               ? known
                               : std::make_shared<Ledger>(ring_, hiding_, name));
  }
  return names_ = std::make_shared<Names>(std::move(next));
}

void Consumers::add(const std::string& name, std::optional<bool> may_skip) {
  format::check_consumer_name(name);
  const auto is_there = [&](const format::Manifest& manifest) {
    const auto found = std::ranges::find(manifest.consumers, name, &format::ConsumerName::name);
    if (found == manifest.consumers.end()) return false;
    if (may_skip.value_or(found->may_skip) == found->may_skip) return true;
    fail<ArgumentError>(
        "the consumer {} of {} was made {} may_skip; leave that out, or call drop_consumer() first",
        quote(name), ring_.home().name(), found->may_skip ? "with" : "without");
  };
  if (is_there(*ring_.manifest())) return;
  ring_.declare(format::Feature::consumers, [&](format::Manifest& next, FlushLock& /*lock*/) {
    if (is_there(next)) return false;
    if (next.consumers.size() == format::kMaxConsumerNames) {
      fail<ArgumentError>(
          "{} has the limit of {} names of consumers; let workers share a name, or call "
          "drop_consumer()",
          ring_.home().name(), format::kMaxConsumerNames);
    }
    next.consumers.push_back({name, next.revision, may_skip.value_or(false)});
    Ledger::create(ring_, next.revision);
    return true;
  });
}

// A death before the files are removed leaves them as litter.
void Consumers::drop(const std::string& name) {
  int64_t number = 0;
  ring_.declare(format::Feature::consumers, [&](format::Manifest& next, FlushLock& /*lock*/) {
    const auto found = std::ranges::find(next.consumers, name, &format::ConsumerName::name);
    if (found == next.consumers.end()) {
      fail<MissingKeyError>("{} has no consumer {}; `consumers` lists the names",
                            ring_.home().name(), quote(name));
    }
    number = found->number;
    next.consumers.erase(found);
    return true;
  });
  Ledger::remove(ring_.home(), number);
}

void Consumers::check_files() {
  for_each_ledger([](Ledger& ledger) { ledger.check_files(); });
}

bool Consumers::has_changes(const Commit& /*last*/) { return shared().changes.are_unflushed(); }

// An acknowledgement below a position that is noted here came after its member's fills and appends,
// so this flush covers those.
void Consumers::begin_flush() {
  changes_before_flush_ = shared().changes.now();
  for_each_ledger([](Ledger& ledger) { ledger.begin_flush(); });
}

void Consumers::sync(const Window& /*window*/) {
  for_each_ledger([&](Ledger& ledger) {
    ledger.for_each_file([&](const os::File& file) {
      ring_.sync(file);
      file.touch();
    });
  });
}

void Consumers::end_flush(const Window& /*window*/) {
  for_each_ledger([](Ledger& ledger) { ledger.end_flush(); });
  shared().changes.mark_flushed(changes_before_flush_);
}

int64_t Consumers::oldest_not_overwritten(const Window& window) {
  int64_t oldest = window.tail;
  for_each_ledger([&](Ledger& ledger) {
    oldest = std::max(oldest, ledger.stamps().oldest_not_overwritten(window));
  });
  return oldest;
}

void Consumers::restart(const Window& window, const std::function<bool(int64_t id)>& is_in_doubt) {
  for_each_ledger([&](Ledger& ledger) { ledger.repair(window, is_in_doubt); });
}

bool Consumers::has_lost_rows(const Window& window) {
  bool found = false;
  for_each_ledger([&](Ledger& ledger) { found = found || ledger.stamps().has_lost_rows(window); });
  return found;
}

void Consumers::erase_lost_rows(const Window& window) {
  for_each_ledger([&](Ledger& ledger) { ledger.stamps().erase_lost_rows(window); });
}

void Consumers::mend_failed_sync(const std::function<void(const os::File&)>& rewrite) {
  for_each_ledger([&](Ledger& ledger) { ledger.for_each_file(rewrite); });
}

}  // namespace tdstore::core
