// Batches of slices: the chosen rows, their padding and their shape.

#include <numeric>

#include "store/encoded/padding.h"
#include "store/rows/reshuffle.h"
#include "store/samplers/layout.h"
#include "store/samplers/policies.h"
#include "store/samplers/slice_chooser.h"

namespace tdstore::core {
namespace {

class SlicePolicy : public Policy {
 public:
  SlicePolicy(Session& session, const SliceOptions& slices, const SamplerOptions& options,
              Members* members)
      : layout_(session, options,
                {.weight = slices.by == SliceBy::priority, .mask = can_have_padding(slices)}),
        chooser_(slices, layout_.selection->row_bytes, members) {}

  std::optional<Plan> plan(const Request& request) override {
    const std::optional<ChosenSlices> found = chooser_.choose(request);
    if (!found) return std::nullopt;
    const ChosenSlices& chosen = *found;
    const int64_t width = chosen.width;
    const int64_t rows = request.count * width;
    if (request.whole != nullptr && width != request.whole->schema->front().shape[0])
      return std::nullopt;
    Plan plan(schema_of(width), request.count);
    if (request.whole == nullptr) steps_drawn_.resize(request.count);
    plan.oldest.assign(request.count, kNoRow);
    std::vector<int64_t> ids = chosen.ids;
    for (int64_t i = 0; i < request.count; ++i) {
      const std::span line(ids.data() + i * width, width);
      steps_drawn_[request.first + i] = width - chosen.burn_in;
      if (width > 0 && line.front() != kNoRow && line.back() != kNoRow) {  // it has no padding
        plan.oldest[i] = line.front();
        continue;
      }
      steps_drawn_[request.first + i] -= std::ranges::count(line.subspan(chosen.burn_in), kNoRow);
      const auto real = std::ranges::find_if(line, [](int64_t id) { return id != kNoRow; });
      if (real != line.end()) plan.oldest[i] = *real;
      repeat_nearest_step(line, std::max(plan.oldest[i], request.reading.window().tail));
    }

    const Allocator& allocator = request.allocator;
    Batch& batch = plan.batch;
    layout_.put<int64_t>(batch, layout_.index, rows, allocator,
                         [&](int64_t i) { return chosen.ids[i]; });
    layout_.put<bool>(batch, layout_.mask, rows, allocator,
                      [&](int64_t i) { return chosen.ids[i] != kNoRow; });
    layout_.put<float>(
        batch, layout_.weight, rows, allocator, [&, weight = 0.F](int64_t i) mutable {
          if (i % width == 0)
            weight = chooser_.masses()->importance_weight(ids[i + chosen.burn_in], request.beta);
          return weight;
        });
    plan.lines.push_back({layout_.selection.get(), std::move(ids)});
    return plan;
  }

  Mass mass(Session& session) override { return chooser_.mass(session); }

  int64_t rows_drawn(const Batch& /*batch*/) const override {
    return std::reduce(steps_drawn_.begin(), steps_drawn_.end());
  }

 private:
  // A batch's row is a slice.
  const std::shared_ptr<const Schema>& schema_of(int64_t width) {
    if (!schema_ || schema_->front().shape[0] != width)
      schema_ = with_leading_shape(*layout_.selection->schema, {&width, 1});
    return schema_;
  }

  Layout layout_;
  SliceChooser chooser_;
  std::shared_ptr<const Schema> schema_;
  std::vector<int64_t> steps_drawn_;  // of each slice of the last batch
};

}  // namespace

std::unique_ptr<Policy> slice_policy(Session& session, const SliceOptions& slices,
                                     const SamplerOptions& options, Members* members) {
  session.episodes().require();
  return std::make_unique<SlicePolicy>(session, slices, options, members);
}

}  // namespace tdstore::core
