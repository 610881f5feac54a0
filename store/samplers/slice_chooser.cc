#include "store/samplers/slice_chooser.h"

#include <algorithm>
#include <bit>
#include <numeric>

#include "store/memory/buffer_pool.h"
#include "store/samplers/layout.h"

namespace tdstore::core {
namespace {

// Rejection goes on while at least about one try in this many succeeds.
constexpr int64_t kTriesPerSlice = 8;
constexpr int64_t kSpareTries = 32;

}  // namespace

SliceChooser::SliceChooser(const SliceOptions& options, int64_t row_bytes, Members* members)
    : options_(options),
      row_bytes_(row_bytes),
      is_whole_(options.length.empty()),
      shortest_(is_whole_ ? 0 : std::ranges::min(options.length)),
      longest_(is_whole_ ? 0 : std::ranges::max(options.length)),
      members_(members) {
  if (options.by == SliceBy::priority) {
    masses_.emplace(options.alpha, options.eps, members, need_of(shortest_));
  } else if (members != nullptr) {
    member_starts_.emplace(*members, hidden_steps_);
  }
}

// A whole episode is a padded slice that is longer than any.
SliceNeed SliceChooser::need_of(int64_t length) const {
  if (is_whole_) return {format::kMaxRows, true, options_.complete_only};
  return {(length - 1) * options_.stride + 1, options_.pad, options_.complete_only,
          options_.by == SliceBy::episode};
}

ChosenSlices SliceChooser::blank(const Request& request, int64_t longest) const {
  int64_t width = options_.burn_in + longest;
  if (request.whole != nullptr) width = std::max(width, request.whole->schema->front().shape[0]);
  check_fits_memory(static_cast<double>(request.count) * static_cast<double>(width), row_bytes_);
  return {options_.burn_in, width, std::vector(request.count * width, kNoRow)};
}

// False if no slice starts at row `id`.
bool SliceChooser::follow(Trail& trail, int64_t id, std::span<int64_t> steps) const {
  const int64_t found = trail.follow(id, options_.stride, steps);
  std::ranges::fill(steps.subspan(found), kNoRow);
  return (found == std::ssize(steps) || (options_.pad && trail.behind(id, 1) == kNoRow)) &&
         !has_hidden_row(hidden(), steps);
}

// Tries random rows, which needs no catalogue. False if valid starts are too rare for that.
bool SliceChooser::by_rejection(const Request& request, const Candidates& candidates, Trail& trail,
                                ChosenSlices& chosen) const {
  const auto any_row = [&] { return candidates.draw(request.draws); };
  for (int64_t i = 0; i < request.count; ++i) {
    const int64_t id = chosen.steps(i, 1)[0] = any_row();
    trail.prefetch(id, need_of(length_of(request.first + i)).span - 1);
  }
  int64_t tries_left = kTriesPerSlice * request.count + kSpareTries;
  for (int64_t i = 0; i < request.count; ++i) {
    const std::span<int64_t> steps = chosen.steps(i, length_of(request.first + i));
    for (int64_t id = steps[0]; !follow(trail, id, steps); id = any_row()) {
      if (--tries_left == 0) return false;
    }
  }
  return true;
}

// The tree holds only the starts of the shortest length. A row that fails for one length fails for
// all longer ones, so short slices go first. Without the catalogue, false if many rows fail.
bool SliceChooser::by_priority(const Request& request, Trail& trail, Catalogue* catalogue,
                               ChosenSlices& chosen) {
  if (!masses_->has_some()) return false;
  std::vector<int64_t> starts(request.count);
  masses_->draw(request.draws, starts);
  for (const int64_t id : starts) trail.prefetch(id, need_of(longest_).span - 1);
  std::vector<int64_t> order(request.count);
  std::iota(order.begin(), order.end(), 0);
  if (shortest_ < longest_)
    std::ranges::sort(order, {},
                      [&](int64_t i) { return std::pair(length_of(request.first + i), i); });
  const auto is_allowed = [&](int64_t id) {
    if (!options_.complete_only) return true;
    const auto found = catalogue->records().find(trail.link(id).episode);
    return found != catalogue->records().end() && found->second.is_complete();
  };
  int64_t tries_left = kTriesPerSlice * request.count + kSpareTries;
  RareStarts rare;
  for (const int64_t i : order) {
    const int64_t length = length_of(request.first + i);
    const std::span<int64_t> steps = chosen.steps(i, length);
    if (catalogue != nullptr && std::exchange(rare.length, length) != length)
      list_if_rare(trail, *catalogue, rare);
    int64_t id = starts[i];
    if (rare.is_listed) {
      if (rare.ids.empty()) return false;
      const double target = request.draws.fraction() * rare.sums.back();
      id = rare.ids[std::upper_bound(rare.sums.begin(), rare.sums.end() - 1, target) -
                    rare.sums.begin()];
    }
    while (!is_allowed(id) || !follow(trail, id, steps)) {
      if (!request.reading.is_whole(id)) {
        std::ranges::fill(steps, kNoRow);
        break;
      }
      if ((catalogue == nullptr && --tries_left == 0) || !masses_->draw_another(request.draws, id))
        return false;
    }
  }
  return true;
}

// Where few rows can start a slice, listing them is quicker than ruling the others out.
void SliceChooser::list_if_rare(Trail& trail, Catalogue& catalogue, RareStarts& rare) const {
  const SliceNeed need = need_of(rare.length);
  Starts& starts = catalogue.starts(need);
  rare = {rare.length, starts.total() < trail.window().size() / kTriesPerSlice};
  for (int64_t i = 0; rare.is_listed && i < starts.episodes(); ++i) {
    const EpisodeRecord& episode = starts.episode(i);
    int64_t id = episode.first.id;
    for (int64_t left = need.starts_in(episode); left > 0 && id != kNoRow;
         --left, id = trail.next(id)) {
      if (masses_->of(id) == 0) continue;
      rare.ids.push_back(id);
      rare.sums.push_back((rare.sums.empty() ? 0 : rare.sums.back()) + masses_->of(id));
    }
  }
}

// Slices of many lengths share a few lists, by drawing from one for shorter slices and rejecting.
Starts::Start SliceChooser::draw_start(const Request& request, Catalogue& catalogue,
                                       const SliceNeed& need) {
  if (masses_) {
    for (int64_t id = kNoRow; masses_->draw_another(request.draws, id);) {
      const auto found = catalogue.records().find(id);
      if (found != catalogue.records().end() && need.starts_in(found->second) > 0 &&
          !hidden_steps_.is_in_slice(id, found->second.first.step, need.span))
        return {&found->second, found->second.first.step};
    }
    fail_no_start(request.session, catalogue, need);
  }
  SliceNeed looser = need;
  looser.span =
      std::max(need_of(shortest_).span, static_cast<int64_t>(std::bit_floor<uint64_t>(need.span)));
  for (int64_t tries = 0;; ++tries) {
    const SliceNeed& listed = tries < kSpareTries ? looser : need;
    if (member_starts_) {
      if (member_starts_->count(listed, true) == 0) fail_no_start(request.session, catalogue, need);
      if (const auto start = member_starts_->try_draw(request.draws, listed, need, is_by_episode()))
        return *start;
      continue;
    }
    Starts& starts = catalogue.starts(listed);
    if (starts.episodes() == 0) fail_no_start(request.session, catalogue, need);
    if (!is_by_episode()) {
      const Starts::Start start = starts.start(request.draws.below(starts.total()));
      if (start.step - start.episode->first.step < need.starts_in(*start.episode)) return start;
    } else {
      const EpisodeRecord& episode = starts.episode(request.draws.below(starts.episodes()));
      if (const int64_t count = need.starts_in(episode); count > 0)
        return {&episode, episode.first.step + request.draws.below(count)};
    }
  }
}

ChosenSlices SliceChooser::from_catalogue(const Request& request, Trail& trail,
                                          Catalogue& catalogue) {
  if (masses_ && !is_whole_) {
    ChosenSlices chosen = blank(request, longest_);
    const SliceNeed need = need_of(request.whole ? length_of(request.first) : longest_);
    if (catalogue.starts(need).episodes() == 0 || !by_priority(request, trail, &catalogue, chosen))
      fail_no_start(request.session, catalogue, need);
    return chosen;
  }
  const auto steps_from = [&](const Starts::Start& start) {
    return (start.episode->last.step - start.step) / options_.stride + 1;
  };
  // A look at the draws to come lets the cache misses of a large catalogue overlap.
  if (options_.by == SliceBy::episode && !member_starts_) {
    const Starts& listed = catalogue.starts(need_of(shortest_));
    Draws coming = request.draws;
    for (int64_t i = 0; i < request.count && listed.episodes() > 0; ++i, coming.next())
      __builtin_prefetch(&listed.episode(coming.below(listed.episodes())).last);
  }
  std::vector<Starts::Start> starts;
  int64_t longest = longest_;
  for (int64_t i = 0; i < request.count; ++i) {
    starts.push_back(
        draw_start(request, catalogue, need_of(is_whole_ ? 0 : length_of(request.first + i))));
    if (is_whole_) longest = std::max(longest, steps_from(starts.back()));
  }
  ChosenSlices chosen = blank(request, longest);
  for (int64_t i = 0; i < request.count; ++i) {
    const auto& [episode, step] = starts[i];
    const int64_t count =
        std::min(steps_from(starts[i]), is_whole_ ? longest : length_of(request.first + i));
    const std::span<int64_t> steps = chosen.steps(i, count);
    int64_t id = episode->row_of(trail, step + (count - 1) * options_.stride);
    const bool is_unbroken = id - episode->id == step + (count - 1) * options_.stride;
    for (int64_t at = count - 1; at >= 0 && id >= trail.window().tail; --at) {
      steps[at] = id;
      if (at > 0) id = is_unbroken ? id - options_.stride : trail.behind(id, options_.stride);
    }
    if (steps[0] == kNoRow) std::ranges::fill(steps, kNoRow);
  }
  return chosen;
}

// A burn-in stops at a hidden step, as it does at an evicted one.
void SliceChooser::add_burn_in(const Trail& trail, ChosenSlices& chosen) const {
  if (chosen.burn_in == 0) return;
  for (size_t line = 0; line < chosen.ids.size(); line += chosen.width) {
    int64_t* ids = chosen.ids.data() + line;
    for (int64_t at = chosen.burn_in; at > 0 && ids[at] != kNoRow; --at) {
      const int64_t id = trail.behind(ids[at], options_.stride);
      ids[at - 1] = has_hidden_row(hidden(), {&id, 1}) ? kNoRow : id;
    }
  }
}

std::optional<ChosenSlices> SliceChooser::choose(const Request& request) {
  Session& session = request.session;
  const auto look = [&] {
    const std::optional<Candidates> candidates = masses_
                                                     ? masses_->follow(session, request.reading)
                                                     : Candidates::find(request.reading, members_);
    if (candidates) candidates->require_some(session);
    return candidates;
  };
  if (!is_by_episode() && !options_.complete_only) {
    const std::optional<Candidates> candidates = look();
    if (!candidates) return std::nullopt;
    Trail trail(session.episodes(), request.reading);
    ChosenSlices chosen = blank(request, longest_);
    if (masses_ ? by_priority(request, trail, nullptr, chosen)
                : by_rejection(request, *candidates, trail, chosen)) {
      add_burn_in(trail, chosen);
      return chosen;
    }
  }
  const Episodes::CatalogueTurn turn(session.episodes());
  if (!look()) return std::nullopt;
  Trail trail(session.episodes(), request.reading);
  Catalogue& catalogue = turn.catalogue(trail, options_.complete_only);
  if (members_ != nullptr) hidden_steps_.follow(trail, *members_);
  if (member_starts_) member_starts_->follow(trail, catalogue);
  ChosenSlices chosen = from_catalogue(request, trail, catalogue);
  add_burn_in(trail, chosen);
  return chosen;
}

Mass SliceChooser::mass(Session& session) {
  if (masses_) return masses_->total(session);
  const Episodes::CatalogueTurn turn(session.episodes());
  const SliceNeed need = need_of(longest_);
  const bool counts_episodes = options_.by != SliceBy::step;
  const auto count = [&](Reading& reading, const Retries& /*retries*/) -> std::optional<int64_t> {
    if (reading.window().size() == 0) return 0;
    if (members_ != nullptr && !members_->follow(reading)) return std::nullopt;
    Trail trail(session.episodes(), reading);
    Catalogue& catalogue = turn.catalogue(trail, options_.complete_only);
    if (member_starts_) {
      hidden_steps_.follow(trail, *members_);
      member_starts_->follow(trail, catalogue);
      return member_starts_->count(need, counts_episodes);
    }
    Starts& starts = catalogue.starts(need);
    return counts_episodes ? starts.episodes() : starts.total();
  };
  return {static_cast<double>(retry(session, count))};
}

void SliceChooser::fail_no_start(const Session& session, const Catalogue& catalogue,
                                 const SliceNeed& need) const {
  int64_t allowed = 0;
  int64_t longest = 0;
  for (const auto& [id, episode] : catalogue.records()) {
    if (need.complete_only && !episode.is_complete()) continue;
    ++allowed;
    longest = std::max(longest, episode.length());
  }
  const std::string path = session.home().name();
  if (allowed == 0 && need.complete_only) {
    fail<EmptyError>(
        "none of the {} episodes of {} is complete, as each is still open or partly "
        "evicted; write more first, or leave out complete_only",
        catalogue.records().size(), path);
  }
  if (hidden() != nullptr && (need.pad || longest >= need.span)) {
    fail<EmptyError>(
        "no {} that could be drawn from {}{} is free of hidden rows; {}, or "
        "write more first",
        is_whole_ ? "episode" : fmt::format("slice of {} steps", need.span), subset_words(members_),
        path, advice_on_hidden(session, hidden()->size()));
  }
  if (members_ != nullptr && members_->has_rule() && (need.pad || longest >= need.span)) {
    fail<EmptyError>(
        "none of the {} rows in this subset of {} {}{}{}; a subset limits the rows at which slices "
        "start, so widen it or write more first",
        members_->ids().size(), path,
        is_whole_ ? "is the first of its episode"
                  : fmt::format("starts a slice of {} steps", need.span),
        need.complete_only ? ", in an episode that is complete" : "",
        masses_ ? ", with a priority above zero" : "");
  }
  if (masses_ && (need.pad || longest >= need.span)) {
    fail<EmptyError>(
        "every row of {} that could start a slice is evicted or has the priority zero; "
        "pass an eps above zero, or write more first",
        path);
  }
  fail<EmptyError>(
      "a slice needs {} steps of one episode, and the longest of the {} {}episodes of {} "
      "has {}; write more first, shorten the slices, or pass pad=True",
      need.span, allowed, need.complete_only ? "complete " : "", path, longest);
}

}  // namespace tdstore::core
