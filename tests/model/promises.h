// What a store may hold after a kill or a power loss, given the operations that were started on it
// and those that returned.
#pragma once

#include <vector>

#include "tests/model/workspace.h"

namespace tdstore::testing {

class Promises {
 public:
  // For a store that is wholly on disk.
  explicit Promises(const Model& flushed);

  // After each operation, call check_live() before the next one starts.
  void start(const Operation& operation);
  void finish(const Operation& operation);

  // Both return what the store holds. This one, with the power still on, also learns how far an
  // operation came that was cut short.
  Model check_live(const core::Store& store);
  Model check_after_power_loss(const core::Store& store) const;

 private:
  Model now_;
  std::vector<Model> possible_now_;  // more than one while an operation has not returned
  // Without their attributes and hidden rows, which reach the disk apart from the rows.
  std::vector<Model> since_flush_;
  size_t last_returned_ = 0;    // in since_flush_
  std::vector<Attrs> attrs_;    // that the disk may hold
  std::vector<Model> hidings_;  // since the last flush, for their hidden rows
};

// Requires that the workspace's handle accepts a row, which is there after it has closed.
void require_writing_works(Workspace& space);

}  // namespace tdstore::testing
