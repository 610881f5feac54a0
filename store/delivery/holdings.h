// The rows that one member has taken and not given up. Some may have gone to another member since.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

namespace tdstore::core {

// A row can be acknowledged only once it has been handed over to the caller. Thread-safe.
class Holdings {
 public:
  void add(std::span<const int64_t> ids) {
    const std::lock_guard lock(mutex_);
    for (const int64_t id : ids) is_handed_over_.insert_or_assign(is_handed_over_.end(), id, false);
  }
  void hand_over(std::span<const int64_t> ids) {
    const std::lock_guard lock(mutex_);
    for (const int64_t id : ids) {
      if (const auto found = is_handed_over_.find(id); found != is_handed_over_.end())
        found->second = true;
    }
  }
  void forget(std::span<const int64_t> ids) {
    const std::lock_guard lock(mutex_);
    for (const int64_t id : ids) is_handed_over_.erase(id);
  }
  // Forgets the rows that were handed over, or those of them that are in `ids`, and returns them in
  // order.
  std::vector<int64_t> give_up(std::optional<std::span<const int64_t>> ids) {
    std::vector<int64_t> given;
    const std::lock_guard lock(mutex_);
    if (!ids) {
      std::erase_if(is_handed_over_, [&](const auto& row) {
        if (row.second) given.push_back(row.first);
        return row.second;
      });
      return given;
    }
    for (const int64_t id : *ids) {
      const auto found = is_handed_over_.find(id);
      if (found == is_handed_over_.end() || !found->second) continue;
      is_handed_over_.erase(found);
      given.push_back(id);
    }
    std::ranges::sort(given);
    return given;
  }

  bool empty() const {
    const std::lock_guard lock(mutex_);
    return is_handed_over_.empty();
  }
  bool contains(int64_t id) const {
    const std::lock_guard lock(mutex_);
    return is_handed_over_.contains(id);
  }
  std::vector<int64_t> not_handed_over() const {
    std::vector<int64_t> ids;
    const std::lock_guard lock(mutex_);
    for (const auto& [id, is_handed_over] : is_handed_over_) {
      if (!is_handed_over) ids.push_back(id);
    }
    return ids;
  }

 private:
  mutable std::mutex mutex_;
  std::map<int64_t, bool> is_handed_over_;
};

}  // namespace tdstore::core
