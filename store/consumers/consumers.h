// The part that keeps the names of consumers, and whether the store is finished.
#pragma once

#include "store/consumers/ledger.h"

namespace tdstore::core {

// The members of a name are in delivery/. Thread-safe.
class Consumers : public Part {
 public:
  // What one revision of the manifest declares.
  struct Names {
    std::shared_ptr<Ledger> find(std::string_view name) const;  // null if there is none

    std::shared_ptr<const format::Manifest> manifest;
    std::vector<std::shared_ptr<Ledger>> ledgers;
  };

  Consumers(Ring& ring, Hiding& hiding) : ring_(ring), hiding_(hiding) {}

  bool is_declared() const { return ring_.has(format::Feature::consumers); }
  // It stays right for as long as the caller holds the write mutex or the flush mutex.
  std::shared_ptr<const Names> names();

  // Declares the name unless the store has it. Throws ArgumentError if it has, but not with this
  // `may_skip`.
  void add(const std::string& name, std::optional<bool> may_skip);
  void drop(const std::string& name);  // throws MissingKeyError
  // Call it before and after a change to a ledger, under the write mutex.
  void count_change() { shared().changes.count(); }

  void check_files();

  bool has_changes(const Commit& last);
  void begin_flush();
  void sync(const Window& window);
  void end_flush(const Window& window);
  int64_t oldest_not_overwritten(const Window& window);
  // A recovery makes this call before any part's repair(), which erases the reasons for the doubt.
  void restart(const Window& window, const std::function<bool(int64_t id)>& is_in_doubt);
  bool has_lost_rows(const Window& window);
  void erase_lost_rows(const Window& window);
  void mend_failed_sync(const std::function<void(const os::File&)>& rewrite);

 private:
  struct Shared {
    static constexpr Block kBlock = Block::consumers;
    ChangeCount changes;
  };

  Shared& shared() const { return ring_.words_to_change<Shared>(); }
  template <class Visit>
  void for_each_ledger(const Visit& visit) {
    if (!is_declared()) return;
    const std::shared_ptr<const Names> now = names();
    for (const std::shared_ptr<Ledger>& ledger : now->ledgers) visit(*ledger);
  }

  Ring& ring_;
  Hiding& hiding_;
  std::mutex mutex_;
  std::shared_ptr<const Names> names_ = std::make_shared<Names>();
  int64_t changes_before_flush_ = 0;  // guarded by the flush mutex
};

}  // namespace tdstore::core
