#include "store/samplers/n_step.h"

#include <cmath>
#include <set>

#include "format/shape.h"
#include "store/os/racy_reads.h"
#include "store/schema/cast.h"
#include "store/schema/key_names.h"

namespace tdstore::core {
namespace {

Keys next_keys_of(Table& table, const NStep& options) {
  if (!options.next_keys.empty()) {
    table.select(options.next_keys);  // throws for one that is missing
    return options.next_keys;
  }
  if (table.whole().find(0, "next")) return {"next"};
  Keys keys;
  for (const Entry& entry : *table.schema()) {
    if (entry.parent == 0 && entry.name.starts_with("next_")) keys.emplace_back(entry.name);
  }
  if (keys.empty())
    fail<SchemaError>(
        "n_step needs the next observation, and there is no \"next\"; name its keys with "
        "next_keys=");
  return keys;
}

size_t reward_leaf_of(const WholeTable& table, const NStep& options) {
  if (options.reward_key) return leaf_or_fail(table, *options.reward_key, "reward_key");
  const std::optional<size_t> leaf = find_usual_leaf(table, "reward");
  if (!leaf)
    fail<SchemaError>(
        "n_step needs a reward, and there is no \"reward\"; name it with reward_key=");
  return *leaf;
}

// The names that D4RL, Minari and Stable-Baselines3 give a step's flags.
constexpr std::array kOtherTerminatedNames{"terminals", "terminations"};
constexpr std::array kOtherFlagNames{"terminals", "terminations", "dones", "timeouts",
                                     "truncations"};

// Those names count only for a key of one number. A flag for each agent says nothing of the
// episode.
std::optional<int32_t> find_single_flag(const WholeTable& table, int32_t group, const char* name) {
  const std::optional<int32_t> found = table.find(group, name);
  if (!found) return std::nullopt;
  const Entry& entry = (*table.schema)[*found];
  const bool is_single =
      !entry.is_group && !entry.is_encoded() && format::byte_size(DType::uint8, entry.shape) == 1;
  return is_single ? found : std::nullopt;
}

// The groups whose flags describe how a step ended: those of the known flags. If none is known, it
// is "next" if that has a flag of a usual name, or else the root.
std::set<int32_t> groups_of(const WholeTable& table, const std::set<int32_t>& flags) {
  std::set<int32_t> groups;
  for (const int32_t flag : flags) groups.insert((*table.schema)[flag].parent);
  if (!groups.empty()) return groups;
  const std::optional<int32_t> next = table.find(0, "next");
  const auto is_in_next = [&](const char* name) { return table.find(*next, name).has_value(); };
  return {next && (std::ranges::any_of(kEndFlagNames, is_in_next) ||
                   std::ranges::any_of(kOtherFlagNames, is_in_next))
              ? *next
              : 0};
}

std::optional<size_t> terminated_leaf_of(const WholeTable& table, const NStep& options,
                                         const std::set<int32_t>& flags) {
  if (options.terminated_key) return leaf_or_fail(table, *options.terminated_key, "terminated_key");
  if (const std::optional<size_t> leaf = find_usual_leaf(table, kTerminatedName)) return leaf;
  for (const int32_t group : groups_of(table, flags)) {
    for (const char* name : kOtherTerminatedNames) {
      if (const std::optional<int32_t> flag = find_single_flag(table, group, name))
        return table.leaf_of_entry[*flag];
    }
  }
  return std::nullopt;
}

// Flags beside the known ones, such as "truncated" beside "done", describe the same step.
void add_usual_flags(const WholeTable& table, std::set<int32_t>& flags) {
  for (const int32_t group : groups_of(table, flags)) {
    for (const char* name : kEndFlagNames) {
      if (const std::optional<int32_t> flag = table.find(group, name)) flags.insert(*flag);
    }
    for (const char* name : kOtherFlagNames) {
      if (const std::optional<int32_t> flag = find_single_flag(table, group, name))
        flags.insert(*flag);
    }
  }
}

// Otherwise the store's own keys would be summed and tested in their place, without a word.
void refuse_late_keys(Table& table, const NStep& options) {
  const auto refuse = [&](const std::optional<Key>& given, std::string_view option,
                          const char* name) {
    for (const Key& key : given ? Keys{*given} : Keys{{"next", name}, name}) {
      if (table.late_tables_of({key}).empty()) continue;
      fail<UnsupportedError>(
          "n_step cannot use {}, which is late; name one of the store's own keys with {}=, or read "
          "the steps with windows=",
          quote_key(key), option);
    }
  };
  refuse(options.reward_key, "reward_key", "reward");
  refuse(options.terminated_key, "terminated_key", kTerminatedName);
  for (const char* name : kOtherTerminatedNames)
    refuse(options.terminated_key, "terminated_key", name);
}

// For a store in which n-step knows of no flag at all.
void warn_of_unknown_ends(Session& session, const Selection& from_first) {
  const Home& home = session.home();
  const std::optional<size_t> label = session.episodes().rule().label_leaf;
  for (const Selection::Leaf& leaf : from_first.leaves) {
    if (label && session.table()->whole().leaves[*label].entry == leaf.entry) continue;
    if ((*from_first.schema)[leaf.position].dtype != DType::boolean || leaf.dense_bytes() != 1)
      continue;
    home.warn(fmt::format(
        "n_step knows of no key of {} that ends an episode, so it takes {} from a transition's "
        "first step; if that key is the end flag, pass it as terminated_key=",
        home.name(), quote_key(key_of(*from_first.schema, leaf.position))));
    return;
  }
}

}  // namespace

Transitions::Transitions(Session& session, const Layout& layout, const NStep& options)
    : steps(options.steps) {
  if (steps > 1) session.episodes().require();
  refuse_late_keys(session.table_or_fail(), options);
  const WholeTable& table = session.table_or_fail().whole();
  for (int64_t i = 0; i <= steps; ++i) discounts_.push_back(std::pow(options.gamma, i));

  const Selection::Leaf& reward = table.leaves[reward_leaf_of(table, options)];
  const Entry& reward_entry = (*table.schema)[reward.entry];
  reward_dtype_ = reward_entry.dtype;
  reward_elements_ = format::byte_size(DType::uint8, reward_entry.shape);
  if (reward_dtype_ != DType::boolean && !can_cast(reward_dtype_, DType::float32))
    fail<SchemaError>("{} is {}, which n_step cannot sum; name the reward with reward_key=",
                      quote_key(key_of(*table.schema, reward.entry)), dtype_name(reward_dtype_));
  along_path_.schema = std::make_shared<Schema>(3);
  along_path_.add({reward.column, 1, reward.entry});

  std::set<int32_t> flags;
  for (const Flag& flag : session.episodes().rule().end_flags)
    flags.insert(table.leaves[flag.leaf].entry);
  if (const std::optional<size_t> leaf = terminated_leaf_of(table, options, flags)) {
    terminated_.emplace(table, *leaf);
    along_path_.add({table.leaves[*leaf].column, 2, table.leaves[*leaf].entry});
    flags.insert(table.leaves[*leaf].entry);
  }
  add_usual_flags(table, flags);

  const Keys next_keys = next_keys_of(session.table_or_fail(), options);
  auto schema = std::make_shared<Schema>(*layout.selection->schema);
  for (const Selection::Leaf& leaf : layout.selection->leaves) {
    const Key key = key_of(*schema, leaf.position);
    if (leaf.entry == reward.entry) {
      reward_position_ = leaf.position;
      if (reward_dtype_ != DType::float64) (*schema)[leaf.position].dtype = DType::float32;
    } else if (flags.contains(leaf.entry) || std::ranges::any_of(next_keys, [&](const Key& next) {
                 return next.contains(key);
               })) {
      from_last_.add(leaf);
    } else {
      from_first_.add(leaf);
    }
  }
  from_first_.schema = from_last_.schema = std::move(schema);
  if (steps == 1) return;
  if (flags.empty()) warn_of_unknown_ends(session, from_first_);
  if (!terminated_) warn_of_endless_episodes(session, "n_step", steps - 1);
}

bool Transitions::trace(Trail& trail, int64_t id, std::span<int64_t> path) const {
  const int64_t found = trail.follow(id, 1, path);
  std::ranges::fill(path.subspan(found), kNoRow);
  if (found == steps || trail.is_end(path[found - 1])) return true;
  // Nothing after a terminated step is needed, even if its episode is still open.
  if (!terminated_) return false;
  const std::byte* flags = along_path_.leaves.back().column->data(trail.window().extent());
  const os::RacyReads racy;
  return std::ranges::any_of(path.first(found), [&](int64_t step) {
    return terminated_->is_set(flags, trail.window().slot(step));
  });
}

std::span<const int64_t> Transitions::rows_of(const Trail& trail,
                                              std::span<const int64_t> path) const {
  // Beside an update, plan() may see other flags than those in the column.
  if (!terminated_ || trail.reading().is_behind_updates()) return path;
  const std::byte* flags = along_path_.leaves.back().column->data(trail.window().extent());
  size_t count = 1;
  {
    const os::RacyReads racy;
    while (count < path.size() && path[count] != kNoRow &&
           !terminated_->is_set(flags, trail.window().slot(path[count - 1])))
      ++count;
  }
  std::atomic_thread_fence(std::memory_order_acquire);
  return trail.reading().is_behind_updates() ? path : path.first(count);
}

template <class T>
void Transitions::sum_rewards(const Batch& along, std::span<const int64_t> lengths,
                              std::byte* out) const {
  constexpr DType kSummed = sizeof(T) == sizeof(float) ? DType::float32 : DType::float64;
  Bytes values = along.columns[1];
  if (reward_dtype_ != kSummed) {
    const int64_t count = along.rows * reward_elements_;
    values = allocate_bytes(count * int64_t{sizeof(T)});
    cast(reward_dtype_ == DType::boolean ? DType::uint8 : reward_dtype_, along.columns[1].get(),
         kSummed, values.get(), count);
  }
  const T* rewards = reinterpret_cast<const T*>(values.get());
  for (int64_t i = 0; i < std::ssize(lengths); ++i) {
    for (int64_t element = 0; element < reward_elements_; ++element) {
      double sum = 0;
      for (int64_t step = 0; step < lengths[i]; ++step)
        sum += discounts_[step] * rewards[(i * steps + step) * reward_elements_ + element];
      reinterpret_cast<T*>(out)[i * reward_elements_ + element] = static_cast<T>(sum);
    }
  }
}

std::optional<Plan> Transitions::plan(Session& session, const Reading& reading,
                                      const Layout& layout, std::span<const int64_t> paths,
                                      const Allocator& allocator) const {
  const int64_t count = std::ssize(paths) / steps;
  std::vector<int64_t> ids(paths.begin(), paths.end());
  for (size_t i = 1; i < ids.size(); ++i) ids[i] = ids[i] == kNoRow ? ids[i - 1] : ids[i];
  Batch along = allocate_batch(along_path_, std::ssize(ids));
  if (!session.copy(reading, along_path_, ids, along)) return std::nullopt;

  std::vector<int64_t> lengths(count, 1);
  std::vector<int64_t> firsts(count);
  std::vector<int64_t> lasts(count);
  for (int64_t i = 0; i < count; ++i) {
    int64_t at = i * steps;
    firsts[i] = paths[at];
    for (; lengths[i] < steps && paths[at + 1] != kNoRow &&
           !(terminated_ && terminated_->is_set(along.columns[2].get(), at));
         ++at)
      ++lengths[i];
    lasts[i] = paths[at];
  }
  Plan plan(from_first_.schema, count);
  plan.lines.push_back({&from_first_, std::move(firsts)});
  plan.lines.push_back({&from_last_, std::move(lasts)});
  Batch& batch = plan.batch;
  if (reward_position_ != 0) {
    const bool is_double = reward_dtype_ == DType::float64;
    Bytes& out = batch.columns[reward_position_];
    out = allocate_with(allocator, count * reward_elements_ * (is_double ? 8 : 4));
    is_double ? sum_rewards<double>(along, lengths, out.get())
              : sum_rewards<float>(along, lengths, out.get());
  }
  layout.put<float>(batch, layout.gamma, count, allocator,
                    [&](int64_t i) { return static_cast<float>(discounts_[lengths[i]]); });
  layout.put<int64_t>(batch, layout.steps, count, allocator, [&](int64_t i) { return lengths[i]; });
  return plan;
}

}  // namespace tdstore::core
