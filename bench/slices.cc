// Choosing slices in a small store and in one a thousand times its size. Only ids are returned.

#include <benchmark/benchmark.h>

#include <array>

#include "bench/timing.h"
#include "tdstore/core/sampler.h"

namespace tdstore {
namespace {

constexpr int64_t kEpisodeRows = 500;

class EpisodeRing {
 public:
  explicit EpisodeRing(int64_t rows) : store(core::Store::temporary({.capacity = rows})) {
    for (int64_t written = 0; written < rows + rows / 8; written += kEpisodeRows) add_episode();
  }

  void add_episode() {
    std::array<bool, kEpisodeRows> done{};
    done.back() = true;
    const Shape shape{kEpisodeRows};
    store.extend(std::array<core::Field, 2>{
        {{.kind = core::Field::Kind::plain_group},
         {.name = "done", .dtype = DType::boolean, .shape = shape, .data = done.data()}}});
  }

  core::Store store;
};

// The arguments are how to choose, and whether an episode is appended before each batch.
void choose_slices(benchmark::State& state) {
  static std::array<EpisodeRing, 2> rings{EpisodeRing(100'000), EpisodeRing(100'000'000)};
  const SliceOptions slices{.length = {8}, .by = static_cast<SliceBy>(state.range(0))};
  std::vector<core::Sampler> samplers;
  samplers.reserve(rings.size());
  for (const EpisodeRing& ring : rings)
    samplers.emplace_back(ring.store, 32, slices, SamplerOptions{.keys = {"index"}});
  // The first touch of each page of links is a fault.
  for (core::Sampler& sampler : samplers) {
    for (int i = 0; i < 10'000; ++i) sampler.sample();
  }
  std::array<std::vector<double>, 2> times;
  for ([[maybe_unused]] auto iteration : state) {
    for (size_t i = 0; i < rings.size(); ++i) {
      times[i].push_back(microseconds_each(200, [&] {
        if (state.range(1) != 0) rings[i].add_episode();
        samplers[i].sample();
      }));
    }
    state.SetIterationTime(times[1].back() / 1e6);
  }
  state.counters["floor_us"] = median(times[0]);
  state.counters["median_us"] = median(times[1]);
}

BENCHMARK(choose_slices)
    ->ArgsProduct({{0, 1, 2}, {0, 1}})
    ->ArgNames({"by", "append"})
    ->Iterations(30)
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace tdstore
