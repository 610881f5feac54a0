#include "store/consumers/ledger.h"

#include "format/file_names.h"
#include "store/os/faults.h"

namespace tdstore::core {
namespace {

static_assert(sizeof(Ledger::Hold) == 16);

std::string header_file(int64_t number) { return format::consumer_prefix(number) + "header"; }
std::string acks_file(int64_t number) { return format::consumer_prefix(number) + "acks"; }
std::string holds_file(int64_t number) { return format::consumer_prefix(number) + "holds"; }

}  // namespace

Ledger::Ledger(Ring& ring, Hiding& hiding, format::ConsumerName name)
    : ring_(ring),
      hiding_(hiding),
      name_(std::move(name)),
      header_(ring, header_file(name_.number)),
      stamps_(ring, acks_file(name_.number)),
      holds_(ring, holds_file(name_.number), sizeof(Hold)) {}

void Ledger::create(Ring& ring, int64_t number) {
  Stamps::create(ring, acks_file(number));
  SlotFile::create(ring, holds_file(number), sizeof(Hold));
  WordFile::create(ring.home(), header_file(number));
  WordFile file(ring, header_file(number));
  file.as<Header>().first_id.set(ring.window().tail);
  file.sync();
}

void Ledger::remove(const Home& home, int64_t number) {
  for (const std::string& name : {header_file(number), acks_file(number), holds_file(number)})
    home.folder.remove(name);
}

os::LockFile& Ledger::locks() {
  if (!locks_) {
    locks_.emplace(ring_.home().folder, header_file(name_.number), os::LockFile::Open::read);
  }
  return *locks_;
}

// A number comes again only after 2^31 others, long after the rows of a dead member were released.
Ledger::Member Ledger::join() {
  Word& members_seen = header().members_seen;
  const auto member = static_cast<Member>(members_seen.get() % (INT32_MAX - 1) + 1);
  members_seen.set(member);
  const std::lock_guard lock(mutex_);
  if (!locks().try_lock(static_cast<int>(member), os::LockFile::Kind::shared))
    ring_.home().fail_elsewhere("by a program that locks it whole");
  own_members_.insert(member);
  return member;
}

void Ledger::leave(Member member) {
  const std::lock_guard lock(mutex_);
  if (own_members_.erase(member) > 0) locks().unlock(static_cast<int>(member));
}

bool Ledger::is_alive(Member member) {
  const std::lock_guard lock(mutex_);
  return own_members_.contains(member) ||
         (member <= INT32_MAX && locks().is_held_by_others(static_cast<int>(member)));
}

int64_t Ledger::count_members() {
  const std::lock_guard lock(mutex_);
  return std::ssize(own_members_) + std::ssize(locks().bytes_held_by_others(1, INT32_MAX));
}

// Otherwise a power loss could keep the row's next acknowledgement and lose the fill before it.
void Ledger::rewind(int64_t id) {
  Header& words = header();
  words.position.set(std::min(words.position.get(), id));
  if (words.trusted_below.get() <= id) return;
  words.trusted_below.set(id);
  header_.sync();
}

void Ledger::copy_counts_from(Ledger& source) {
  for (Word Header::* word : {&Header::first_id, &Header::skipped_rows, &Header::skipped_episodes})
    (header().*word).set((source.header().*word).get());
}

void Ledger::check_files() {
  header();
  stamps_.file().check();
  holds_.check();
}

std::vector<std::string> Ledger::paths() {
  return {format::join(format::kStoreFolder, header_file(name_.number)), stamps_.file().path(),
          holds_.path()};
}

void Ledger::for_each_file(const std::function<void(const os::File&)>& use) {
  stamps_.file().column().with_file(use);
  holds_.column().with_file(use);
  use(header_.file());
}

// Whatever a member wrote before it acknowledged those rows is durable by now.
void Ledger::end_flush() {
  Word& trusted_below = header().trusted_below;
  if (trusted_below.get() == position_before_flush_) return;
  trusted_below.set(position_before_flush_);
  header_.sync();
  header_.file().touch();
}

void Ledger::repair(const Window& window, const std::function<bool(int64_t id)>& is_in_doubt) {
  header_.repair();
  stamps_.file().repair(window);
  holds_.repair(window);
  Header& words = header();
  const Stamps::Rows stamps(stamps_, window);
  for (int64_t id = window.tail; id < window.head; ++id) {
    if (!stamps.has(id, true) || id >= words.trusted_below.get() || is_in_doubt(id))
      stamps.erase(id);
  }
  stamps_.file().sync();
  os::step("recovery: after erasing acknowledgements");
  for (Word* word : {&words.position, &words.taken_to, &words.lacking_row, &words.starved_at,
                     &words.hurried_at, &words.last_member})
    word->set(0);
  const Rows rows(*this, window);
  rows.advance();
  words.trusted_below.set(rows.position());
  words.first_id.set(std::min(words.first_id.get(), window.tail));
  header_.sync();
}

Ledger::Rows::Rows(Ledger& ledger, const Window& window)
    : window_(window),
      header_(ledger.header()),
      stamps_(ledger.stamps_, window),
      hidden_(ledger.hiding_, window),
      holds_(reinterpret_cast<Hold*>(ledger.holds_.column().data(window.extent()))),
      slot_(window) {}

// The member is set last, or else the stamp is, so a death never shows another row's hold.
int64_t Ledger::Rows::take(int64_t id, Member member, int64_t due_ns) const {
  if (header_.taken_to.get() <= id) header_.taken_to.set(id + 1);
  const uint32_t deliveries = std::min(hold(id).deliveries, UINT32_MAX - 1) + 1;
  Hold& out = holds_[slot_(id)];
  out.deliveries = deliveries;
  out.due_ns = due_ns;
  std::atomic_ref(out.member).store(member, std::memory_order_release);
  os::step("take: before a stamp");
  stamps_.set(id, false);
  return deliveries;
}

void Ledger::Rows::release(int64_t id, bool was_delivered) const {
  Hold& out = holds_[slot_(id)];
  if (!was_delivered && out.deliveries == 1) return stamps_.erase(id);
  if (!was_delivered) --out.deliveries;
  std::atomic_ref(out.member).store(0, std::memory_order_release);
}

bool Ledger::Rows::advance() const {
  const int64_t before = position();
  int64_t id = before;
  while (id < window_.head && is_done(id)) ++id;
  if (id == before) return false;
  header_.position.set(id);
  return true;
}

}  // namespace tdstore::core
