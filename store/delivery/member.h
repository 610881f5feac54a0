// One member of a name of consumers: it takes rows, and acknowledges or releases them.
#pragma once

#include "store/delivery/holdings.h"
#include "store/delivery/ready.h"
#include "store/samplers/layout.h"
#include "tdstore/core/consumer.h"

namespace tdstore::core {

// It belongs to one session, and lives until leave(), or as long as that session does. Thread-safe:
// the write mutex guards its state, so a thread inside lock() never waits for one that waits for
// it.
class Member {
 public:
  using Ids = std::optional<std::span<const int64_t>>;
  struct Request {
    bool acks_earlier = false;
    bool has_timeout = false;
    bool is_ahead = false;     // of the caller, who gets the rows only with hand_over()
    bool is_last_try = false;  // then a short batch will do
  };
  // An attempt gives a batch, or the end, or else the caller sleeps and tries again.
  struct Attempt {
    std::optional<Taken> taken{};
    bool is_end = false;
    std::optional<int64_t> signals{};  // the count of Signal::rows to sleep on, unless it may go on
  };

  // Joins the name, which the store gets unless it has it. Throws MissingKeyError for a key that is
  // not there.
  Member(Session& session, const std::string& name, int64_t batch_size, ConsumerOptions options);

  Attempt try_take(const Request& request, const Allocator& allocator);
  // Each takes all the rows that the caller has got, or those of them that are in `ids`, and
  // returns how many of them this member still held.
  int64_t acknowledge(Ids ids);
  int64_t release(Ids ids);
  void hand_over(std::span<const int64_t> ids);
  void put_back(std::span<const int64_t> ids);  // these were not delivered after all
  void leave();

  int64_t skipped() const;
  std::string describe_wait() const;  // for a take that timed out

 private:
  struct Chosen {
    std::vector<int64_t> ids;
    std::vector<int64_t> deliveries;
  };

  Held lock();
  void prepare();
  int64_t due_ns() const;
  Attempt choose(const Request& request, Chosen& chosen);
  bool release_abandoned(const Ledger::Rows& rows, int64_t now_ns, bool is_ahead);
  bool may_leave_the_end_to_another() const;
  void hold(const Ledger::Rows& rows, Chosen& chosen);
  std::optional<Batch> copy(const Chosen& chosen, const Allocator& allocator);
  std::vector<int64_t> still_held(const Ledger::Rows& rows, std::vector<int64_t> ids) const;
  std::vector<int64_t> give_up(const Ledger::Rows& rows, Ids ids);
  int64_t acknowledge_held(const Ledger::Rows& rows, Ids ids);
  void release_rows(const Ledger::Rows& rows, std::span<const int64_t> ids, bool were_delivered);

  Session& session_;
  const int64_t batch_size_;
  const ConsumerOptions options_;
  std::shared_ptr<Ledger> ledger_;
  Ledger::Member number_ = 0;

  std::optional<Layout> layout_;  // once the store has a schema
  std::vector<int32_t> needs_;    // late tables
  Ready ready_;
  Holdings holdings_;
  std::atomic<int64_t> next_look_ns_{0};  // for the rows of dead members, and for cut episodes
  bool do_others_hold_rows_ = false;
  // The oldest rows, which a writer would evict while they were copied.
  std::atomic<int64_t> head_start_{0};
};

}  // namespace tdstore::core
