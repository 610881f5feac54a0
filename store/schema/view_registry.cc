#include "store/schema/view_registry.h"

#include <algorithm>
#include <map>

#include "store/os/process.h"

namespace tdstore::core {
namespace {

// Every view lies between these, so most writes need not take the mutex.
std::atomic<const std::byte*> lowest_view{nullptr};
std::atomic<const std::byte*> end_of_views{nullptr};

// From each view's end to its start. Guarded by os::fork_mutex(), and never destroyed.
std::map<const std::byte*, const std::byte*>& views() {
  static auto* const instance = new std::map<const std::byte*, const std::byte*>;
  return *instance;
}

void update_bounds() {
  lowest_view = views().empty() ? nullptr : views().begin()->second;
  end_of_views = views().empty() ? nullptr : views().rbegin()->first;
}

[[gnu::noinline]] bool is_in_view(const std::byte* address) {
  const std::lock_guard lock(os::fork_mutex());
  const auto found = views().upper_bound(address);
  return found != views().end() && found->second <= address;
}

}  // namespace

Bytes register_view(Bytes mapping, int64_t size) {
  std::byte* start = mapping.get();
  {
    const std::lock_guard lock(os::fork_mutex());
    views()[start + size] = start;
    update_bounds();
  }
  return {start, [owner = std::move(mapping), size](std::byte* first) {
            const std::lock_guard lock(os::fork_mutex());
            views().erase(first + size);
            update_bounds();
          }};
}

bool is_any_in_view(std::span<const std::byte* const> addresses) {
  const std::byte* lowest = lowest_view;
  const std::byte* end = end_of_views;
  if (end == nullptr) return false;
  return std::ranges::any_of(addresses, [&](const std::byte* address) {
    return !std::less()(address, lowest) && std::less()(address, end) && is_in_view(address);
  });
}

}  // namespace tdstore::core
