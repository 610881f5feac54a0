// What stats adds when asked: quantiles, and the figures of each element or channel.
#pragma once

#include "store/stats/key_stats.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"

namespace tdstore::cli {

std::string quantile_heading(double quantile);

// --per-element, --quantiles and --channel-axis, parsed.
struct ElementRequest {
  // Throws ArgumentError or MissingKeyError.
  ElementRequest(const Arguments& arguments, const std::vector<convert::Leaf>& leaves);

  bool per_element;
  std::vector<double> quantiles;
  std::map<Key, int64_t> channel_axis;
  int64_t keys;
};

// Of one key. It computes and prints nothing that was not asked for.
class ElementStats {
 public:
  ElementStats() = default;
  ElementStats(const convert::Leaf& leaf, const ElementRequest& request);
  // Only the quantiles of all values together, which come through add_values().
  ElementStats(DType dtype, const core::KeyStats::Options& options);

  void add(const convert::Leaf& leaf, const convert::Items& items);
  void add_values(const std::byte* data, int64_t count);

  void add_quantile_cells(std::vector<Cell>& row) const;
  void print_elements(const std::string& name) const;
  void add_to(Json& key) const;

 private:
  std::vector<double> quantiles_;
  std::optional<core::KeyStats> together_;
  std::optional<core::KeyStats> apart_;
};

}  // namespace tdstore::cli
