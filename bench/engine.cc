// The engine beside its floor: bare loops that make the same copies. Each benchmark alternates the
// two, and reports both medians and their ratio.

#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <random>
#include <thread>

#include "bench/timing.h"
#include "tdstore/core/store.h"

namespace tdstore {
namespace {

constexpr int64_t kBatch = 256;

// A wrapped and flushed ring on disk, with columns of these widths.
template <int64_t kRows, int64_t... kWidths>
class Workload {
 public:
  static constexpr std::array kColumnWidths{kWidths...};
  static constexpr int64_t kChunk = 1000;

  static Workload& get() {
    static Workload instance;
    return instance;
  }

  Workload(const Workload&) = delete;
  Workload& operator=(const Workload&) = delete;
  ~Workload() {
    std::error_code ignored;
    std::filesystem::remove_all(store.path(), ignored);
  }

  std::vector<core::Field> fields(bool is_batch) const {
    std::vector<core::Field> result{{.kind = core::Field::Kind::plain_group}};
    for (size_t i = 0; i < kColumnWidths.size(); ++i) {
      result.push_back({.name = names_[i],
                        .shape = std::span(shapes_[i]).subspan(is_batch ? 0 : 1),
                        .data = source_.data()});
    }
    return result;
  }

  // Widths known when compiling, prefetching, and output that is never reallocated.
  void bare_gather() {
    std::array<int64_t, kBatch> slots{};
    for (int64_t& slot : slots)
      slot =
          static_cast<int64_t>(((random_ = random_ * 6364136223846793005 + 1) >> 32) * kRows >> 32);
    size_t column = 0;
    (gather_column<kWidths>(column++, slots), ...);
    benchmark::ClobberMemory();
  }

  void bare_add() {
    const std::lock_guard lock(mutex_);
    size_t column = 0;
    (std::memcpy(plain_[column++].data() + cursor_ * kWidths, source_.data(), kWidths), ...);
    cursor_ = (cursor_ + 1) % kRows;
    benchmark::ClobberMemory();
  }

  void allocate_plain_columns() {
    for (size_t i = plain_.size(); i < kColumnWidths.size(); ++i)
      plain_.emplace_back(kRows * kColumnWidths[i], std::byte{1});
  }

  core::Store store =
      core::Store::open(std::filesystem::temp_directory_path() /
                            ("tdstore-bench-" + std::to_string(std::random_device()())),
                        Mode::create, {.capacity = kRows});

 private:
  Workload() : source_(kChunk * std::ranges::max(kColumnWidths), std::byte{7}) {
    set_num_threads(1);
    for (const int64_t width : kColumnWidths) {
      names_.push_back("column" + std::to_string(names_.size()));
      shapes_.push_back({kChunk, width});
      out_.emplace_back(kBatch * width);
    }
    for (int64_t written = 0; written < kRows; written += kChunk) store.extend(fields(true));
    mapped_ = store.view({});
    for (int64_t written = 0; written < kRows / 2; written += kChunk) store.extend(fields(true));
    store.flush();
    for (int i = 0; i < 300; ++i) {
      bare_gather();
      store.sample(kBatch);
    }
  }

  template <int64_t kWidth>
  void gather_column(size_t column, const std::array<int64_t, kBatch>& slots) {
    constexpr int64_t kAhead = kWidth < 1024 ? 64 : 1;
    const std::byte* rows = mapped_.columns[column + 1].get();
    for (int64_t i = -kAhead; i < kBatch; ++i) {
      if (i + kAhead < kBatch) {
        const std::byte* next = rows + slots[i + kAhead] * kWidth;
        __builtin_prefetch(next, 0, 2);
        if (kWidth > 8) __builtin_prefetch(next + std::min<int64_t>(kWidth, 128) - 1, 0, 2);
      }
      if (i < 0) continue;
      // The C library's copy beats the compiler's for long rows.
      int64_t bytes = kWidth;
      if (kWidth >= 1024) benchmark::DoNotOptimize(bytes);
      std::memcpy(out_[column].data() + i * kWidth, rows + slots[i] * kWidth, bytes);
    }
  }

  std::vector<std::byte> source_;
  std::vector<std::string> names_;
  std::vector<Shape> shapes_;
  core::Batch mapped_;
  std::vector<std::vector<std::byte>> out_;
  std::vector<std::vector<std::byte>> plain_;
  std::mutex mutex_;
  int64_t cursor_ = 0;
  uint64_t random_ = 1;
};

using State = Workload<1'000'000, 68, 24, 8, 68, 4, 1, 1>;
using Pixels = Workload<20'000, 28'224, 28'224, 8, 4, 1>;

template <class Ours, class Floor>
void compare(benchmark::State& state, int calls, const Ours& ours, const Floor& floor) {
  std::vector<double> our_times;
  std::vector<double> floor_times;
  for ([[maybe_unused]] const auto iteration : state) {
    floor_times.push_back(microseconds_each(calls, floor));
    our_times.push_back(microseconds_each(calls, ours));
    state.SetIterationTime(our_times.back() / 1e6);
  }
  state.counters["median_us"] = median(our_times);
  state.counters["floor_us"] = median(floor_times);
  state.counters["times_floor"] = median(our_times) / median(floor_times);
}

template <class Data>
void gather(benchmark::State& state) {
  Data& data = Data::get();
  compare(
      state, static_cast<int>(state.range(0)),
      [&] { benchmark::DoNotOptimize(data.store.sample(kBatch)); }, [&] { data.bare_gather(); });
}

void add(benchmark::State& state) {
  State& data = State::get();
  data.allocate_plain_columns();
  const std::vector<core::Field> row = data.fields(false);
  compare(state, 2000, [&] { data.store.add(row); }, [&] { data.bare_add(); });
}

// The writer has a handle of its own, and appends `range(0)` rows at a time without a pause.
void sample_beside_writer(benchmark::State& state) {
  State& data = State::get();
  core::Store other = core::Store::open(data.store.path(), Mode::read_write);
  const std::vector<core::Field> rows = data.fields(state.range(0) > 1);
  const auto sample = [&] { benchmark::DoNotOptimize(data.store.sample(kBatch)); };
  std::vector<double> alone;
  std::vector<double> beside;
  for ([[maybe_unused]] const auto iteration : state) {
    alone.push_back(microseconds_each(1000, sample));
    const std::jthread writer([&](const std::stop_token& stop) {
      while (!stop.stop_requested())
        state.range(0) > 1 ? other.extend(rows).start : other.add(rows);
    });
    beside.push_back(microseconds_each(1000, sample));
    state.SetIterationTime(beside.back() / 1e6);
  }
  state.counters["median_us"] = median(beside);
  state.counters["floor_us"] = median(alone);
}

BENCHMARK(gather<State>)->Arg(50)->Iterations(300)->UseManualTime()->Unit(benchmark::kMicrosecond);
BENCHMARK(add)->Iterations(1000)->UseManualTime()->Unit(benchmark::kMicrosecond);
BENCHMARK(sample_beside_writer)
    ->Arg(1)
    ->Arg(State::kChunk)
    ->Iterations(40)
    ->UseManualTime()
    ->Unit(benchmark::kMicrosecond);
BENCHMARK(gather<Pixels>)->Arg(5)->Iterations(60)->UseManualTime()->Unit(benchmark::kMicrosecond);

}  // namespace
}  // namespace tdstore
