// What a mistyped name was meant to be.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tdstore::convert {

// None unless one is near: a few edits away, or the same but for a prefix or a suffix.
std::optional<std::string> closest(std::string_view typed, const std::vector<std::string>& names);

}  // namespace tdstore::convert
