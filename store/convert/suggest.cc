#include "store/convert/suggest.h"

#include <algorithm>
#include <cctype>
#include <numeric>

namespace tdstore::convert {
namespace {

size_t edit_distance(std::string_view from, std::string_view to) {
  const auto folded = [](char c) { return std::tolower(static_cast<unsigned char>(c)); };
  std::vector<size_t> costs(to.size() + 1);
  std::iota(costs.begin(), costs.end(), 0);
  for (const char c : from) {
    size_t diagonal = costs[0]++;
    for (size_t i = 1; i < costs.size(); ++i) {
      const size_t replaced = diagonal + (folded(c) == folded(to[i - 1]) ? 0 : 1);
      diagonal = costs[i];
      costs[i] = std::min({replaced, costs[i] + 1, costs[i - 1] + 1});
    }
  }
  return costs.back();
}

}  // namespace

std::optional<std::string> closest(std::string_view typed, const std::vector<std::string>& names) {
  constexpr size_t kLongestTyped = 256;
  if (typed.empty() || typed.size() > kLongestTyped) return std::nullopt;
  const size_t most_edits = typed.size() < 4 ? 1 : typed.size() < 9 ? 2 : 3;
  std::optional<std::string> best;
  size_t fewest = 2 * most_edits + 2;  // in half edits, so that a partial match can rank between
  for (const std::string& name : names) {
    if (name.size() > kLongestTyped) continue;
    const std::string_view last = std::string_view(name).substr(name.rfind('/') + 1);
    size_t cost = std::min(2 * edit_distance(typed, name), 2 * edit_distance(typed, last) + 1);
    if (name.starts_with(typed)) cost = std::min(cost, 2 * most_edits);
    if (cost < fewest) {
      fewest = cost;
      best = name;
    }
  }
  return best;
}

}  // namespace tdstore::convert
