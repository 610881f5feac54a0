// One member of a name of consumers: it takes rows, and acknowledges or releases them.
#pragma once

#include "store/delivery/ready.h"
#include "store/samplers/layout.h"
#include "tdstore/core/consumer.h"

namespace tdstore::core {

// It belongs to one session, and is not thread-safe. It lives until leave(), or as long as that
// session does.
class Member {
 public:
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

  // Joins the name, which the store must have. Throws MissingKeyError for a key that is not there.
  Member(Session& session, const std::string& name, int64_t batch_size, ConsumerOptions options);

  Attempt try_take(const Request& request, const Allocator& allocator);
  // Each takes all the rows that this member holds, or those of them that are in `ids`, and returns
  // how many that was.
  int64_t acknowledge(std::optional<std::span<const int64_t>> ids);
  int64_t release(std::optional<std::span<const int64_t>> ids);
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
  Attempt choose(const Request& request, Chosen& chosen);
  bool release_abandoned(const Ledger::Rows& rows, int64_t now_ns);
  void hold(const Ledger::Rows& rows, int64_t now_ns, Chosen& chosen);
  std::optional<Batch> copy(const Chosen& chosen, const Allocator& allocator);
  std::vector<int64_t> give_up(const Ledger::Rows& rows,
                               std::optional<std::span<const int64_t>> ids);
  int64_t acknowledge_held(const Ledger::Rows& rows, std::optional<std::span<const int64_t>> ids);
  void release_rows(const Ledger::Rows& rows, std::span<const int64_t> ids, bool were_delivered);

  Session& session_;
  const int64_t batch_size_;
  const ConsumerOptions options_;
  std::shared_ptr<Ledger> ledger_;
  Ledger::Member number_ = 0;
  std::optional<Layout> layout_;  // once the store has a schema
  std::vector<int32_t> needs_;    // late tables
  Ready ready_;
  std::set<int64_t> held_;    // some may have gone to another member since
  std::set<int64_t> ahead_;   // held too, but not handed over yet
  int64_t next_look_ns_ = 0;  // for the rows of dead members, and for cut episodes
  bool do_others_hold_rows_ = false;
  int64_t head_start_ = 0;  // the oldest rows, which a writer would evict while they were copied
};

}  // namespace tdstore::core
