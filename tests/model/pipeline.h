// A pipeline of four stages on one store: generate, score, refer and train. Every result vouches
// for itself and names the attempt that made it, so a wrong result shows, and so does a second one.
#pragma once

#include <array>
#include <atomic>

#include "tdstore/core/consumer.h"
#include "tests/support/random.h"

namespace tdstore::testing {

// What has happened to each row, by its value. It may lie in memory that processes share.
struct PipelineJournal {
  static constexpr int64_t kMostRows = 1 << 16;
  struct Row {
    std::atomic<bool> is_appended;
    std::atomic<bool> is_trained;
    std::array<std::atomic<int64_t>, 2> winners;  // the attempt whose fill won, for each late table
  };

  // Throws unless every row that was appended has been trained on.
  void require_all_trained() const;

  std::atomic<int64_t> last_value;
  std::atomic<int64_t> last_attempt;
  std::atomic<int64_t> redeliveries;
  std::array<Row, kMostRows> rows;
};

class Pipeline {
 public:
  enum class Stage : uint8_t { generate, score, refer, train };
  enum class Outcome : uint8_t { worked, had_to_wait, ended };
  static constexpr std::array kStages{Stage::generate, Stage::score, Stage::refer, Stage::train};
  static constexpr int64_t kCapacity = 24;

  // Opens or creates the store. Without `waits`, a stage that cannot go on returns at once.
  Pipeline(const Path& path, PipelineJournal& journal, bool waits);

  core::Store& store() { return store_; }
  // One batch. Its rows are acknowledged by the stage's next call.
  Outcome run(Stage stage);
  // One of the stages, or something else that users do beside them.
  void run_any(Random& random);
  // Finishes the store, and requires that the stages then bring every row to the end.
  void run_to_end();
  // Requires that the store verifies, and that each row and each fill is whole.
  void check() const;
  bool has_only_zero_latents() const;

 private:
  Outcome generate();
  core::Consumer& member_of(Stage stage);
  void fill(Stage stage, const std::vector<int64_t>& ids, const std::vector<int64_t>& values);
  void check_fills(const core::Batch& batch) const;
  void write_latents(int64_t value);

  PipelineJournal& journal_;
  std::optional<Seconds> timeout_;
  core::Store store_;
  std::array<std::optional<core::Consumer>, kStages.size()> members_;
};

}  // namespace tdstore::testing
