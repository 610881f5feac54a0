#include "store/samplers/check_options.h"

#include <algorithm>
#include <limits>

#include "format/limits.h"
#include "format/text.h"

namespace tdstore::core {
namespace {

template <class T>
void check_range(std::string_view name, T value, std::type_identity_t<T> least,
                 std::type_identity_t<T> most) {
  if (!(value >= least && value <= most))
    fail<ArgumentError>("{} must be from {} to {}, but is {}", name, least, most, value);
}

void check_windows(const std::vector<KeyWindow>& windows) {
  Keys keys;
  for (const auto& [key, offsets] : windows) {
    if (key.names.empty()) fail<ArgumentError>("a window needs a key, but was given an empty one");
    check_range(fmt::format("the number of offsets in the window of {}", quote_key(key)),
                std::ssize(offsets), 1, format::kMaxNStep);
    for (const int64_t offset : offsets)
      check_range("an offset of a window", offset, -format::kMaxRows, format::kMaxRows);
    keys.push_back(key);
  }
  // In order, a key comes just before the keys under it.
  std::sort(keys.begin(), keys.end());
  const auto outer = std::ranges::adjacent_find(keys, &Key::contains);
  if (outer == keys.end()) return;
  fail<ArgumentError>("the windows of {} and {} overlap; give each stored key one window at most",
                      quote_key(outer[0]), quote_key(outer[1]));
}

// What is made of each row that is drawn.
template <class Options>
void check_item_options(const Options& options) {
  if (options.n_step) {
    check_range("n_step", options.n_step->steps, 1, format::kMaxNStep);
    check_range("gamma", options.n_step->gamma, 0, 1);
    if (!options.windows.empty() || options.future) {
      fail<ArgumentError>(
          "n_step cannot be used with {}; leave out n_step, and take the rewards through a window "
          "to sum them yourself",
          options.future ? "future" : "windows");
    }
  }
  check_windows(options.windows);
  if (options.future && options.future->discount)
    check_range("future_discount", *options.future->discount, 0, 1);
}

void check_priority_options(double alpha, double beta, double eps) {
  check_range("alpha", alpha, 0, format::kMaxAlpha);
  check_beta(beta);
  check_range("eps", eps, 0, 1e30);
}

}  // namespace

void check_beta(double beta) { check_range("beta", beta, 0, 1e3); }

void check_options(const UniformOptions& uniform, int64_t batch_size) {
  check_range("batch_size", batch_size, 1, format::kMaxRows);
  check_item_options(uniform);
  if (uniform.replacement && (uniform.drop_last || !uniform.shuffle))
    fail<ArgumentError>("drop_last and shuffle apply to epochs; pass replacement=False with them");
}

void check_options(const PrioritizedOptions& prioritized, int64_t batch_size) {
  check_range("batch_size", batch_size, 1, format::kMaxRows);
  check_item_options(prioritized);
  check_priority_options(prioritized.alpha, prioritized.beta, prioritized.eps);
}

void check_options(const SliceOptions& slices, int64_t num_slices) {
  check_range("num_slices", num_slices, 1, format::kMaxSliceSteps);
  for (const int64_t length : slices.length)
    check_range("length", length, 1, format::kMaxSliceSteps);
  if (slices.length.size() > 1 && std::ssize(slices.length) != num_slices)
    fail<ArgumentError>("length has {} values for {} slices", slices.length.size(), num_slices);
  check_range("stride", slices.stride, 1, format::kMaxSliceSteps);
  check_range("burn_in", slices.burn_in, 0, format::kMaxSliceSteps);
  check_priority_options(slices.alpha, slices.beta, slices.eps);
}

void check_options(const SamplerOptions& options) {
  check_range("world_size", options.world_size, 1, format::kMaxWorldSize);
  check_range("rank", options.rank, 0, options.world_size - 1);
}

void check_state(const SamplerState& state) {
  check_beta(state.beta);
  check_range("the state's epoch", state.epoch, 0, format::kMaxRows);
  check_range("the state's first id", state.epoch_ids.start, 0, format::kMaxRows);
  check_range("the state's end id", state.epoch_ids.stop, state.epoch_ids.start, format::kMaxRows);
  check_range("the state's epoch_rows_done", state.epoch_rows_done, 0, state.epoch_ids.size());
  check_range("the state's epoch_batches_done", state.epoch_batches_done, 0,
              state.epoch_ids.size());
}

}  // namespace tdstore::core
