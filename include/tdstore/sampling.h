// The options of samplers, which the LibTorch API and the engine share.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tdstore/options.h"

namespace tdstore {

// What every sampler takes.
struct SamplerOptions {
  // The same seed draws the same batches from the same rows. A forked child draws afresh.
  std::optional<uint64_t> seed{};
  Keys keys{};
  // Ranks draw differently from one seed, and share out each epoch.
  int64_t rank = 0;
  int64_t world_size = 1;

  // Where a batch holds what the sampler adds, if that applies. None leaves it out.
  std::optional<std::string> index_key = "index";  // row ids; -1 for padding
  std::optional<std::string> weight_key = "priority_weight";
  std::optional<std::string> mask_key = "mask";  // false for padding
  std::optional<std::string> gamma_key = "gamma";
  std::optional<std::string> steps_key = "steps_to_next_obs";
  std::optional<std::string> window_mask_key = "window_mask";  // false past an episode's edge
  std::string future_key = "future";
  std::optional<std::string> future_steps_key = "steps_to_future";
};

// Turns each row into a transition over up to `steps` steps of its episode. The reward becomes the
// discounted sum, and the next keys and the flags come from the last step. Rows whose future is not
// written yet are skipped.
struct NStep {
  int64_t steps = 1;
  double gamma = 0.99;
  // The defaults are "reward" and "terminated", under "next" or else at the root.
  std::optional<Key> reward_key{};
  std::optional<Key> terminated_key{};
  // The default is "next", or else the root's keys that begin with "next_".
  Keys next_keys{};
};

// Takes a key, with all that is under it, from several steps around each drawn row. For example,
// the offsets {-1, 0} give a batch of 64 that key as [64, 2, ...]: the step before each row, and
// the row itself.
//
// Past the start or the end of the episode, the nearest step is repeated, and the key's mask under
// "window_mask" is false. A row is skipped if it needs a step that is evicted or not yet written.
struct KeyWindow {
  Key key{};
  std::vector<int64_t> offsets{};
};

// Adds these keys, under "future", from one row of the same episode that is 0 or more steps ahead.
struct Future {
  Keys keys{};
  // Without it, each step that is written so far is as likely. With it, the chance of going at
  // least d steps is discount ^ d, and a distance past the last step gives the last step.
  std::optional<double> discount{};
};

struct UniformOptions {
  // Without it, an epoch covers the rows that are live at its start, once each.
  bool replacement = true;
  bool drop_last = false;
  bool shuffle = true;
  std::optional<NStep> n_step{};
  // Either or both may be set, but not with n_step.
  std::vector<KeyWindow> windows{};
  std::optional<Future> future{};
};

// A row is drawn in proportion to q = (priority + eps) ^ alpha.
// Its importance weight is (q / min q) ^ -beta.
struct PrioritizedOptions {
  double alpha = 0.6;
  double beta = 0.4;
  double eps = 1e-8;
  std::optional<NStep> n_step{};
  // Either or both may be set, but not with n_step.
  std::vector<KeyWindow> windows{};
  std::optional<Future> future{};
};

enum class SliceBy : uint8_t {
  step,      // every valid start is as likely
  episode,   // every episode that is long enough is, and then every start in it
  priority,  // that of the slice's first row after the burn-in
};

// Batches have the size [slices, burn_in + the longest length]. Padding repeats the nearest step.
struct SliceOptions {
  // One length, or one for each slice. None gives whole episodes.
  std::vector<int64_t> length{};
  SliceBy by = SliceBy::step;
  bool pad = false;  // also draws episodes that are too short, whole
  bool complete_only = false;
  int64_t stride = 1;
  int64_t burn_in = 0;  // steps before the slice, masked where the episode has none
  // For SliceBy::priority, as in PrioritizedOptions.
  double alpha = 0.6;
  double beta = 0.4;
  double eps = 1e-8;
};

// All that a sampler needs to go on as it would have, in another process or from a snapshot.
struct SamplerState {
  bool operator==(const SamplerState&) const = default;

  uint64_t seed = 0;
  uint64_t batches = 0;  // drawn so far
  double beta = 0;
  // Without replacement. Between epochs, `epoch_ids` is empty.
  int64_t epoch = 0;
  IdRange epoch_ids{};
  int64_t epoch_rows_done = 0;
  int64_t epoch_batches_done = 0;
  // Of the rows that an epoch of a subset covers, and otherwise zero. A sampler that has other rows
  // among `epoch_ids` warns, and begins a new epoch.
  uint64_t epoch_digest = 0;
};

}  // namespace tdstore
