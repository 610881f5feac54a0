// What an append must wait for: consumers that still need the rows that it would evict, and the
// rate limit.
#pragma once

#include "store/os/waiting.h"
#include "store/rows/session.h"

namespace tdstore::core {

// One append's way through. Ring::append makes the calls, and all but wait() under the write mutex.
class AppendGate {
 public:
  // Without a `timeout` it takes the handle's.
  AppendGate(Session& session, std::optional<Seconds> timeout)
      : session_(session), timeout_(timeout) {}

  // Throws FinishedError.
  bool admits(int64_t count) {
    is_in_use_ = session_.consumers().is_declared() || session_.rate().is_declared();
    return !is_in_use_ || finds_no_obstacle(count);
  }
  // Gives up the mutex and sleeps. Throws FullError if the time is up, or if waiting is of no use.
  void wait(Held writers);

  // As in PartOfAppend.
  void reserve(NewRows& added) {
    if (is_in_use_) reserve_ledgers(added);
  }
  void write(const NewRows& added) {
    if (is_in_use_) count_skipped(added);
  }
  void tidy(const NewRows& /*added*/) {
    if (is_in_use_) session_.ring().signal(Signal::rows);
  }

 private:
  bool finds_no_obstacle(int64_t count);
  void reserve_ledgers(const NewRows& added) const;
  void count_skipped(const NewRows& added) const;
  bool is_starved(Ledger& ledger) const;
  Ledger* find_name_that_cannot_go_on() const;
  void hurry(Ledger& starved) const;
  std::string describe_obstacle() const;

  Session& session_;
  const std::optional<Seconds> timeout_;
  bool is_in_use_ = false;
  std::shared_ptr<const Consumers::Names> names_;
  int64_t count_ = 0;
  Ledger* waits_for_ = nullptr;  // or else for the rate limit
  std::unique_ptr<os::Deadline> deadline_;
};

// Store::can_append.
bool can_append(Session& session, int64_t count);

}  // namespace tdstore::core
