// The options of consumers and queues, which the LibTorch API and the engine share.
#pragma once

#include <optional>
#include <string>

#include "tdstore/options.h"

namespace tdstore {

struct ConsumerOptions {
  // Late keys. A row is delivered only once these are filled, and so are those that `keys` names.
  Keys needs{};
  // The keys to read. The default is the store's own keys and `needs`. Keys{} reads no key.
  std::optional<Keys> keys{};
  // The batch size then counts episodes, and each comes as consecutive rows. An episode that is
  // partly hidden, partly evicted, or cut short by its writer is skipped.
  bool whole_episodes = false;
  // Whether asking for a batch acknowledges the earlier ones.
  bool auto_ack = true;
  // Rows that are not acknowledged within this time go to another member.
  std::optional<Seconds> lease{};
  // If true, writers never wait for this name, and it skips the rows that they evict. If unset, an
  // existing name keeps its setting, and a new one gets false.
  std::optional<bool> may_skip{};
  // Where a batch has its row ids, and how often each row has been delivered, counted from 1.
  std::optional<std::string> index_key = "index";
  std::optional<std::string> deliveries_key = "deliveries";
};

struct QueueOptions {
  // How many items fit. The default is 64, or that of the queue which is at `path`.
  std::optional<int64_t> maxsize{};
  // Without a path, the queue lasts until its last handle closes.
  std::optional<Path> path{};
};

}  // namespace tdstore
