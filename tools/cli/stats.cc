// stats: the range, mean, deviation, bad values and histogram of each key.

#include <algorithm>
#include <cmath>

#include "store/convert/leaf_numbers.h"
#include "store/convert/where.h"
#include "store/schema/numbers.h"
#include "store/stats/summary.h"
#include "tools/cli/commands.h"
#include "tools/cli/element_stats.h"
#include "tools/cli/output.h"

namespace tdstore::cli {
namespace {

using core::Histogram;
using core::Summary;

struct KeyReport {
  std::string name;
  DType dtype;
  Summary summary{dtype};
  std::optional<int64_t> first_bad_row{};
  ElementStats details{};

  bool is_whole() const { return core::is_whole_number(dtype); }
  std::optional<double> if_any(long double value) const {
    return summary.finite() > 0 ? std::optional(static_cast<double>(value)) : std::nullopt;
  }
  // An integer has all its digits.
  std::string end_text(long double value) const {
    return is_whole() && summary.finite() > 0 ? fmt::format("{:.0f}", value)
                                              : real_text(if_any(value));
  }
  Json end_json(long double value) const {
    if (!is_whole() || summary.finite() == 0) return json_real(if_any(value));
    return {.type = Json::Type::number, .text = end_text(value)};
  }
};

// With half as many bins, on the same edges.
Histogram halved(const Histogram& fine) {
  Histogram coarse{fine.first >> 1, 2 * fine.width, {}};
  for (int64_t bin = 0; bin < std::ssize(fine.counts); ++bin) {
    coarse.counts.resize(((fine.first + bin) >> 1) - coarse.first + 1);
    coarse.counts.back() += fine.counts[bin];
  }
  return coarse;
}

// Any count above zero shows.
size_t bar_length(int64_t count, int64_t largest, size_t longest) {
  return static_cast<size_t>(std::ceil(static_cast<double>(count) / static_cast<double>(largest) *
                                       static_cast<double>(longest)));
}

std::string sparkline(Histogram histogram) {
  constexpr std::array kBars{" ", "▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
  while (histogram.counts.size() > 16) histogram = halved(histogram);
  std::string line;
  for (const int64_t count : histogram.counts)
    line += kBars[bar_length(count, std::ranges::max(histogram.counts), 8)];
  return line;
}

void print_histogram(const KeyReport& key) {
  const Histogram histogram = key.summary.histogram();
  if (histogram.counts.size() < 2) return;
  print_line("");
  Table table({">" + key.name, ">COUNT", ""});
  for (size_t bin = 0; bin < histogram.counts.size(); ++bin) {
    std::string bar;
    for (size_t i = bar_length(histogram.counts[bin], std::ranges::max(histogram.counts), 40);
         i > 0; --i)
      bar += "█";
    const double low = histogram.edge(bin);
    const double high = histogram.edge(bin + 1);
    table.add({key.is_whole() && histogram.width == 1 ? fmt::format("{:.0f}", low)
                                                      : fmt::format("[{}, {})", low, high),
               std::to_string(histogram.counts[bin]), bar});
  }
  table.print();
}

void print_stats(const std::vector<KeyReport>& keys, std::span<const double> quantiles,
                 bool with_histograms) {
  const bool any_bad = std::ranges::any_of(
      keys, [](const KeyReport& key) { return key.summary.nans() + key.summary.infinities() > 0; });
  std::vector<std::string> headings{"KEY", ">MIN", ">MAX", ">MEAN", ">STD"};
  for (const double quantile : quantiles) headings.push_back(quantile_heading(quantile));
  headings.insert(headings.end(), {">NAN", ">INF"});
  if (any_bad) headings.emplace_back(">FIRST BAD");
  headings.emplace_back("HISTOGRAM");
  Table table(headings);
  const auto bad = [](int64_t count) {
    return Cell(std::to_string(count), count > 0 ? Colour::warning : Colour::faint);
  };
  for (const KeyReport& key : keys) {
    const Summary& summary = key.summary;
    std::vector<Cell> row{key.name, key.end_text(summary.minimum()),
                          key.end_text(summary.maximum()), real_text(key.if_any(summary.mean())),
                          real_text(key.if_any(summary.deviation()))};
    key.details.add_quantile_cells(row);
    row.insert(row.end(), {bad(summary.nans()), bad(summary.infinities())});
    if (any_bad)
      row.emplace_back(key.first_bad_row ? fmt::format("row {}", *key.first_bad_row) : "",
                       Colour::warning);
    row.emplace_back(sparkline(summary.histogram()));
    table.add(std::move(row));
  }
  table.print();
  for (const KeyReport& key : keys) {
    key.details.print_elements(key.name);
    if (with_histograms) print_histogram(key);
  }
}

Json stats_json(const KeyReport& key) {
  const Summary& summary = key.summary;
  const Histogram histogram = summary.histogram();
  Json edges = Json::array();
  for (size_t bin = 0; bin <= histogram.counts.size() && summary.finite() > 0; ++bin)
    edges.items.push_back(json_real(histogram.edge(bin)));
  Json json =
      Json::object()
          .add("key", json_text(key.name))
          .add("dtype", Json::of_string(dtype_name(key.dtype)))
          .add("count", Json::of_int(summary.finite() + summary.nans() + summary.infinities()))
          .add("min", key.end_json(summary.minimum()))
          .add("max", key.end_json(summary.maximum()))
          .add("mean", json_real(key.if_any(summary.mean())))
          .add("std", json_real(key.if_any(summary.deviation())))
          .add("nan", Json::of_int(summary.nans()))
          .add("inf", Json::of_int(summary.infinities()))
          .add("first_bad_row", json_count(key.first_bad_row))
          .add("histogram", Json::object()
                                .add("edges", std::move(edges))
                                .add("counts", Json::of_shape(histogram.counts)));
  key.details.add_to(json);
  return json;
}

std::optional<KeyReport> priority_stats(convert::Source& source, const convert::RowList& rows,
                                        const std::vector<double>& quantiles) {
  constexpr int64_t kChunkRows = 1 << 14;
  KeyReport stats{"(priority)", DType::float64};
  stats.details = ElementStats(DType::float64, {quantiles});
  for (int64_t first = 0; first < rows.count; first += kChunkRows) {
    try {
      const std::vector<double> values = source.priorities(rows.chunk(first, kChunkRows));
      if (values.empty()) return std::nullopt;
      const auto* data = reinterpret_cast<const std::byte*>(values.data());
      stats.summary.add(data, std::ssize(values));
      stats.details.add_values(data, std::ssize(values));
    } catch (const EvictedError&) {  // NOLINT(bugprone-empty-catch): its count leaves them out
    }
  }
  return rows.count > 0 ? std::optional(std::move(stats)) : std::nullopt;
}

// A late key is read by itself, since only its filled rows count. Returns the rows that were read.
int64_t scan_filled(convert::Source& source, const convert::RowList& rows,
                    const convert::Source::LeafVisitor& visit) {
  const std::vector<convert::Leaf>& leaves = source.leaves();
  const Keys late = source.store() == nullptr ? Keys() : source.store()->late_keys();
  const auto is_late = [&](const Key& key) { return std::ranges::count(late, key) > 0; };
  const auto scan = [&](const convert::RowList& some, const auto& is_wanted) {
    for (size_t i = 0; i < leaves.size(); ++i)
      source.skip(i, !holds_numbers(leaves[i]) || !is_wanted(leaves[i].key));
    return source.scan_leaves(some, visit, {ProgressLine("reading").callback(), true});
  };
  const int64_t read = scan(rows, std::not_fn(is_late));
  for (const Key& key : late)
    scan(convert::filled_rows(source, rows, {key}), [&](const Key& other) { return other == key; });
  return read;
}

}  // namespace

int stats(const Arguments& arguments) {
  const auto source =
      open_source(arguments.path, arguments, {.wants_rows = chooses_rows(arguments)});
  const convert::RowList chosen = choose_rows(*source, arguments);
  const convert::RowList rows = convert::visible_rows(*source, chosen);
  const ElementRequest request(arguments, source->leaves());
  std::vector<KeyReport> keys;
  std::vector<size_t> places;
  Json skipped = Json::array();
  for (const convert::Leaf& leaf : source->leaves()) {
    const bool has_numbers = holds_numbers(leaf);
    places.push_back(keys.size());
    if (has_numbers)
      keys.push_back(
          {.name = leaf.key.to_string(), .dtype = leaf.dtype, .details = {leaf, request}});
    if (!has_numbers) skipped.items.push_back(json_text(leaf.key.to_string()));
  }
  const auto add = [&](size_t index, convert::Positions positions, const convert::Items& items) {
    KeyReport& key = keys[places[index]];
    const std::optional<int64_t> bad =
        key.summary.add(items.data.get(), items.bytes / dtype_size(key.dtype));
    key.details.add(source->leaves()[index], items);
    if (bad && !key.first_bad_row)
      key.first_bad_row = positions[item_holding(source->leaves()[index], items, *bad)];
  };
  const std::optional<KeyReport> priorities =
      arguments.keys.empty() ? priority_stats(*source, rows, request.quantiles) : std::nullopt;
  const int64_t read = scan_filled(*source, rows, add);
  for (KeyReport& key : keys) key.summary.finish();

  if (arguments.json) {
    Json list = Json::array();
    for (const KeyReport& key : keys) list.items.push_back(stats_json(key));
    print_json(Json::object()
                   .add("rows", source->has_rows() ? Json::of_int(read) : Json())
                   .add("evicted_rows", Json::of_int(rows.count - read))
                   .add("hidden_rows", Json::of_int(chosen.count - rows.count))
                   .add("keys", std::move(list))
                   .add("priority", priorities ? stats_json(*priorities) : Json())
                   .add("skipped", std::move(skipped)));
    return kFine;
  }
  if (priorities) keys.push_back(*priorities);
  print_stats(keys, request.quantiles, arguments.histograms);
  if (!skipped.items.empty()) {
    print_note(fmt::format("left out {} without numbers, such as {}",
                           counted(std::ssize(skipped.items), "key"),
                           quote(skipped.items[0].text)));
  }
  if (rows.count < chosen.count)
    print_note(fmt::format("left out {}", counted(chosen.count - rows.count, "hidden row")));
  if (read < rows.count)
    print_note(fmt::format("left out {} that writers evicted meanwhile",
                           counted(rows.count - read, "row")));
  return kFine;
}

}  // namespace tdstore::cli
