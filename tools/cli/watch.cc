// watch: a line for each look at a store that others write.

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <thread>

#include "tools/cli/consumers.h"
#include "tools/cli/output.h"
#include "tools/cli/returns.h"

namespace tdstore::cli {
namespace {

constexpr size_t kRecentEpisodes = 10;

struct Look {
  std::chrono::steady_clock::time_point time;
  int64_t rows = 0;
  std::optional<int64_t> capacity{};
  int64_t write_count = 0;
  int64_t generation = 0;
  int64_t writers = 0;
  std::optional<int64_t> episodes{};
  std::vector<double> returns{};  // of the episodes that ended last, oldest first
  std::optional<double> rate{};
  std::vector<ConsumerStatus> consumers{};

  std::optional<double> fill() const {
    if (capacity.value_or(0) == 0) return std::nullopt;
    return static_cast<double>(rows) / static_cast<double>(*capacity);
  }
  std::optional<double> mean_return() const {
    if (returns.empty()) return std::nullopt;
    return std::accumulate(returns.begin(), returns.end(), 0.0) /
           static_cast<double>(returns.size());
  }
};

// It opens the store anew each time. A handle that stayed would keep writers from resizing or
// replacing it.
Look look_at(const Arguments& arguments) {
  const auto source = convert::Source::open(arguments.path, {.wants_rows = true});
  const core::Description& found = source->description();
  Look look{std::chrono::steady_clock::now(), source->rows(), found.capacity,
            source->first_id() + source->rows()};
  if (found.store) {
    look.generation = found.store->generation;
    look.consumers = found.store->consumers;
    look.writers = std::ranges::count_if(found.store->processes, &core::AttachedProcess::writable);
  }
  const convert::Episodes episodes(arguments.path, episode_keys(arguments));
  const Returns returns(*source, episodes, arguments);
  if (!episodes.exist()) return look;
  std::multimap<int64_t, Episode> recent;  // by their last rows
  look.episodes = 0;
  for (const Episode& episode : episodes.all(true)) {
    ++*look.episodes;
    const bool is_full = recent.size() == kRecentEpisodes;
    if (!episode.complete || (is_full && episode.last_id <= recent.begin()->first)) continue;
    if (is_full) recent.erase(recent.begin());
    recent.emplace(episode.last_id, episode);
  }
  for (const auto& [last_id, episode] : recent) {
    if (const std::optional<double> total = returns.of(episode)) look.returns.push_back(*total);
  }
  return look;
}

void print_look_json(const Look& look, double elapsed) {
  Json returns = Json::array();
  for (const double total : look.returns) returns.items.push_back(json_real(total));
  print_json(Json::object()
                 .add("seconds", json_real(elapsed))
                 .add("rows", Json::of_int(look.rows))
                 .add("capacity", json_count(look.capacity))
                 .add("fill", json_real(look.fill()))
                 .add("write_count", Json::of_int(look.write_count))
                 .add("rows_per_second", json_real(look.rate))
                 .add("writers", Json::of_int(look.writers))
                 .add("episodes", json_count(look.episodes))
                 .add("recent_returns", std::move(returns))
                 .add("consumers", consumers_json(look.consumers)));
}

// Padded for the numbers to come, since the heading is printed only once.
void print_look(const Look& look, double elapsed, Table& table) {
  const auto wide = [](const std::string& text) { return fmt::format("{:>9}", text); };
  table.add(
      {fmt::format("{:6.1f}", elapsed), wide(std::to_string(look.rows)),
       fmt::format("{:>4}",
                   look.fill() ? fmt::format("{:.0f}%", std::floor(100 * *look.fill())) : "-"),
       wide(look.rate ? fmt::format("{:.0f}", *look.rate) : "-"), std::to_string(look.writers),
       look.episodes ? std::to_string(*look.episodes) : "-",
       real_text(look.returns.empty() ? std::nullopt : std::optional(look.returns.back())),
       real_text(look.mean_return())});
  table.print();
  Table names;
  for (const ConsumerStatus& name : look.consumers)
    names.add({"        " + name.name, consumer_text(name)});
  if (!look.consumers.empty()) names.print();
}

}  // namespace

int watch(const Arguments& arguments) {
  const double interval = parse_real(arguments.interval, "--interval").value_or(1);
  if (!(interval > 0 && interval <= 1e6))
    fail<ArgumentError>("--interval must be above 0 and at most 1e6 seconds, but is {}", interval);
  const int64_t count = parse_count(arguments.count, "--count").value_or(INT64_MAX);
  Table table({">TIME", ">ROWS", ">FILL", ">ROWS/S", ">WRITERS", ">EPISODES", ">LAST RETURN",
               fmt::format(">MEAN OF {}", kRecentEpisodes)});
  const auto start = std::chrono::steady_clock::now();
  std::optional<Look> before;
  for (int64_t i = 0; i < count; ++i) {
    if (before) std::this_thread::sleep_until(before->time + Seconds(interval));
    Look look = look_at(arguments);
    if (before && before->generation == look.generation) {
      look.rate = static_cast<double>(look.write_count - before->write_count) /
                  Seconds(look.time - before->time).count();
    }
    const double elapsed = Seconds(look.time - start).count();
    arguments.json ? print_look_json(look, elapsed) : print_look(look, elapsed, table);
    flush_output();
    before = std::move(look);
  }
  return kFine;
}

}  // namespace tdstore::cli
