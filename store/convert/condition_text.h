// Conditions as people type them in a shell, such as `next/reward > 0` or `task in [pick, place]`.
#pragma once

#include <functional>
#include <string_view>

#include "tdstore/subset_options.h"

namespace tdstore::convert {

// A value in quotes is text. So is any value of a key that `holds_text`, which lets `task == 007`
// mean what it says. Otherwise a value is a number or a bool if it looks like one. Throws
// ArgumentError.
Condition parse_condition(std::string_view text, const std::function<bool(const Key&)>& holds_text);

}  // namespace tdstore::convert
