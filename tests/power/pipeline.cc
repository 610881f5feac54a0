// A pipeline through power losses: flushed rows and fills last, and the stages still reach the end.

#include "tests/model/pipeline.h"

#include "tests/power/trials.h"
#include "tests/support/require.h"
#include "tests/support/scratch.h"

namespace tdstore::testing {
namespace {

// The journal, less what a power loss may have taken.
class Flushed {
 public:
  explicit Flushed(PipelineJournal& journal) : journal_(journal) {}

  void note() {
    rows_.assign(1, {});
    for (int64_t value = 1; value <= journal_.last_value; ++value) {
      const PipelineJournal::Row& row = journal_.rows[value];
      rows_.push_back({row.is_appended, {row.winners[0], row.winners[1]}});
    }
  }

  // A row that has been trained on may have lost its fills to the append that evicted it.
  void forget_the_rest() {
    rows_.resize(journal_.last_value + 1);
    for (int64_t value = 1; value <= journal_.last_value; ++value) {
      PipelineJournal::Row& row = journal_.rows[value];
      row.is_appended = rows_[value].is_appended;
      for (const size_t table : {0, 1})
        row.winners[table] = row.is_trained ? 0 : rows_[value].winners[table];
    }
  }

 private:
  struct Row {
    bool is_appended = false;
    std::array<int64_t, 2> winners{};
  };

  PipelineJournal& journal_;
  std::vector<Row> rows_;
};

}  // namespace

void run_pipeline(const Trial& trial) {
  constexpr int kLossesInTrial = 4;
  Random chance(trial.seed);
  const Scratch scratch;
  const auto journal = std::make_unique<PipelineJournal>();
  Flushed flushed(*journal);
  for (int loss = 0; loss <= kLossesInTrial; ++loss) {
    Computer computer(scratch.path(), chance.split(), trial.ignored_syncs);
    std::optional<Pipeline> pipeline;
    const bool interrupts_opening = loss < kLossesInTrial && chance.one_in(5);
    computer.run(Fate::draw(chance, loss == 0 ? 150 : 60, false, interrupts_opening), [&] {
      pipeline.emplace(scratch / "store", *journal, false);
      pipeline->check();
      const std::optional<RowReport> report = pipeline->store().recovery();
      require(!report || pipeline->has_only_zero_latents(), "a scratch key outlived a power loss");
      trial.tally.recoveries_that_kept_rows += report && report->rows > 0 ? 1 : 0;
    });
    if (loss == kLossesInTrial) return pipeline.value().run_to_end();
    trial.tally.losses_in_recovery += interrupts_opening ? 1 : 0;
    for (int64_t left = chance.between(1, 80); computer.has_power(); --left) {
      const bool flushes = chance.one_in(10);
      const bool has_returned = computer.run(
          Fate::draw(chance, flushes ? 45 : 12, false, left == 0),
          [&] { flushes ? pipeline.value().store().flush() : pipeline.value().run_any(chance); });
      if (flushes && has_returned) flushed.note();
    }
    ++trial.tally.losses;
    pipeline.reset();
    computer.leave_image();
    flushed.forget_the_rest();
  }
}

}  // namespace tdstore::testing
