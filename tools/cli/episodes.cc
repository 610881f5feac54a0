// episodes: lengths, returns and completeness.

#include <algorithm>
#include <cmath>

#include "tools/cli/output.h"
#include "tools/cli/returns.h"

namespace tdstore::cli {
namespace {

constexpr int64_t kListedEpisodes = 20;

struct ListedEpisode {
  Episode episode;
  std::optional<double> total{};
};

// "MIN:MAX" with both ends included, either of which may be left out, or one number.
class Interval {
 public:
  Interval(std::string_view text, std::string_view option) {
    const size_t colon = text.find(':');
    low_ = parse_real(text.substr(0, colon), option);
    high_ = colon == std::string_view::npos ? low_ : parse_real(text.substr(colon + 1), option);
  }

  bool contains(std::optional<double> value) const {
    return (!low_ || (value && *value >= *low_)) && (!high_ || (value && *value <= *high_));
  }

 private:
  std::optional<double> low_;
  std::optional<double> high_;
};

// Episodes without a return that can be ranked come last, in either direction.
void keep_the_first(std::vector<ListedEpisode>& list, int64_t limit, const Arguments& arguments) {
  const auto rank = [&, by_length = arguments.sort == "length"](const ListedEpisode& listed) {
    const double value =
        by_length ? static_cast<double>(listed.episode.length) : listed.total.value_or(NAN);
    return std::tuple(std::isnan(value),
                      std::isnan(value)   ? 0
                      : arguments.reverse ? -value
                                          : value,
                      listed.episode.id);
  };
  if (arguments.sort != "id") std::ranges::sort(list, {}, rank);
  list.resize(std::min(std::ssize(list), limit));
}

// `rows` are positions, in ascending order.
bool has_any_of(std::span<const int64_t> rows, const Episode& episode,
                const convert::Episodes& episodes, const convert::Source& source) {
  const auto next = std::ranges::lower_bound(rows, episode.first_id - source.first_id());
  if (next == rows.end() || *next > episode.last_id - source.first_id()) return false;
  try {
    const convert::RowList steps = episodes.rows_of(episode, source);
    for (int64_t i = 0; i < steps.count; ++i) {
      if (std::ranges::binary_search(rows, steps[i])) return true;
    }
  } catch (const EvictedError&) {  // NOLINT(bugprone-empty-catch): it has no row left
  }
  return false;
}

Cell completeness(const Episode& episode) {
  if (episode.complete && episode.hidden_rows == 0) return "complete";
  std::string text = episode.complete         ? "complete"
                     : episode.ended          ? "start lost"
                     : episode.first_step > 0 ? "open, start lost"
                                              : "open";
  if (episode.hidden_rows == episode.length) {
    text += ", hidden";
  } else if (episode.hidden_rows > 0) {
    text += fmt::format(", {} hidden", counted(episode.hidden_rows, "row"));
  }
  return {text, Colour::faint};
}

// The means are of the complete episodes, since the others would pull them down.
struct Totals {
  void add(const ListedEpisode& listed) {
    ++count;
    cut_short += listed.episode.ended_by == EndedBy::writer ? 1 : 0;
    if (!listed.episode.complete) return;
    ++complete;
    lengths += static_cast<double>(listed.episode.length);
    returns += listed.total.value_or(0);
    with_returns += listed.total ? 1 : 0;
  }
  std::optional<double> mean_length() const { return mean(lengths, complete); }
  std::optional<double> mean_return() const { return mean(returns, with_returns); }
  static std::optional<double> mean(double sum, int64_t values) {
    return values > 0 ? std::optional(sum / static_cast<double>(values)) : std::nullopt;
  }

  int64_t count = 0;
  int64_t complete = 0;
  int64_t cut_short = 0;
  int64_t with_returns = 0;
  double lengths = 0;
  double returns = 0;
};

// An episode at a time, since there can be millions.
void print_episodes_json(std::span<const ListedEpisode> list, const Totals& totals,
                         int64_t first_id) {
  std::string head = Json::object()
                         .add("count", Json::of_int(totals.count))
                         .add("complete", Json::of_int(totals.complete))
                         .add("mean_length", json_real(totals.mean_length()))
                         .add("mean_return", json_real(totals.mean_return()))
                         .dump();
  head.back() = ',';
  print_text(head + R"("episodes":[)");
  for (const auto& [episode, total] : list) {
    if (&episode != &list[0].episode) print_text(",");
    print_text(Json::object()
                   .add("id", Json::of_int(episode.id))
                   .add("length", Json::of_int(episode.length))
                   .add("return", json_real(total))
                   .add("complete", Json::of_bool(episode.complete))
                   .add("ended", Json::of_bool(episode.ended))
                   .add("ended_by",
                        episode.ended_by
                            ? Json::of_string(tdstore::detail::ended_by_name(*episode.ended_by))
                            : Json())
                   .add("hidden_rows", Json::of_int(episode.hidden_rows))
                   .add("first_row", Json::of_int(episode.first_id - first_id))
                   .add("last_row", Json::of_int(episode.last_id - first_id))
                   .dump());
  }
  print_line("]}");
}

void print_episodes(std::span<const ListedEpisode> list, const Totals& totals, int64_t first_id) {
  Table table({">ID", ">LENGTH", ">RETURN", ">FIRST ROW", "ENDED BY", "STATE"});
  for (const auto& [episode, total] : list) {
    table.add({std::to_string(episode.id), std::to_string(episode.length), real_text(total),
               std::to_string(episode.first_id - first_id),
               episode.ended_by ? tdstore::detail::ended_by_name(*episode.ended_by) : "-",
               completeness(episode)});
  }
  table.print();
  std::string line =
      fmt::format("{}, {} complete", counted(totals.count, "episode"), totals.complete);
  if (totals.mean_length()) line += ", with mean length " + real_text(totals.mean_length());
  if (totals.mean_return()) line += " and mean return " + real_text(totals.mean_return());
  if (totals.cut_short > 0) line += fmt::format("; {} cut short", totals.cut_short);
  print_line(line);
  if (std::ssize(list) < totals.count)
    print_note(fmt::format("{} of {} listed; --limit chooses more", list.size(), totals.count));
}

}  // namespace

int episodes(const Arguments& arguments) {
  const Interval lengths(arguments.lengths, "--length");
  const Interval totals(arguments.returns, "--return");
  const int64_t limit = parse_count(arguments.limit, "--limit")
                            .value_or(arguments.json ? INT64_MAX : kListedEpisodes);
  const auto source = open_source(arguments.path, arguments, {.wants_rows = true});
  const convert::Episodes found(arguments.path, episode_keys(arguments));
  const Returns returns(*source, found, arguments);
  if (!returns.exist() && source->rows() > 0 &&
      (arguments.sort == "return" || !arguments.returns.empty()))
    fail<ArgumentError>("{} has no \"reward\" key; name one with --reward-key",
                        quote(arguments.path));
  const bool has_where = !arguments.where.empty();
  const convert::RowList matches = has_where ? choose_rows(*source, arguments) : convert::RowList();
  std::vector<ListedEpisode> list;
  Totals sums;
  for (const Episode& episode : found.all(arguments.reverse && arguments.sort == "id")) {
    if ((episode.complete ? arguments.incomplete : arguments.complete) ||
        !lengths.contains(static_cast<double>(episode.length)) ||
        (has_where && !has_any_of(matches.list, episode, found, *source)))
      continue;
    const std::optional<double> total = returns.of(episode);
    if (!totals.contains(total)) continue;
    sums.add(list.emplace_back(ListedEpisode{episode, total}));
    if (std::ssize(list) / 2 - 1024 > limit) keep_the_first(list, limit, arguments);
  }
  keep_the_first(list, limit, arguments);
  (arguments.json ? print_episodes_json : print_episodes)(list, sums, source->first_id());
  return kFine;
}

}  // namespace tdstore::cli
