// What is at a path, apart from the values of its tensors.
#pragma once

#include <chrono>

#include "tdstore/core/tree.h"
#include "tdstore/options.h"

namespace tdstore::core {

struct AttachedProcess {
  int pid = 0;  // as that process sees it
  bool writable = false;
};

struct StoreState {
  IdRange ids;
  int64_t flushed_ids_stop = 0;
  int64_t generation = 0;
  bool has_writers = false;
  bool is_clean = false;  // nothing has been written since the last writer closed it
  int64_t format_version = 0;
  std::chrono::system_clock::time_point last_flush{};
  std::vector<AttachedProcess> processes{};  // by pid
  std::vector<std::string> features{};
  std::vector<ConsumerStatus> consumers{};
  bool is_finished = false;
  std::optional<RateLimit> rate_limit{};
};

struct Description {
  // "store", "memmap", "archive", "consolidated", "torchrl", "npz" or "safetensors"
  std::string kind;
  Node root;  // tensors have no data, and entries that load() refuses are included
  std::optional<int64_t> rows{};
  std::optional<int64_t> capacity{};
  std::optional<StoreState> store{};
  std::vector<std::string> warnings{};
};

}  // namespace tdstore::core
