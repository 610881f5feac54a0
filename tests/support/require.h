// The way in which a trial fails.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace tdstore::testing {

// Unlike GoogleTest's checks, this throws. So it ends a trial from any depth and in any process,
// and a test can expect a broken promise.
template <class... Args>
void require(bool holds, fmt::format_string<Args...> message, Args&&... args) {
  if (!holds) throw std::logic_error(fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace tdstore::testing
