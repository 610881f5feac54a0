// A store's life over several boots, each of which checks what the one before it left.

#include <algorithm>

#include "format/file_names.h"
#include "tests/power/operations.h"
#include "tests/power/trials.h"
#include "tests/support/scratch.h"

namespace tdstore::testing {
namespace {

using core::Store;

constexpr int kLossesInTrial = 5;
constexpr int64_t kMostOperationsInBoot = 14;

bool is_store(const Path& path) { return std::filesystem::exists(path / format::kStoreFolder); }

class Workload {
 public:
  explicit Workload(const Trial& trial)
      : trial_(trial),
        chance_(trial.seed),
        operations_(chance_.split(), snapshot_path_),
        first_capacity_(operations_.draw_capacity()),
        model_({.capacity = first_capacity_}, {}) {}

  void run() {
    for (int loss = 0; loss < kLossesInTrial; ++loss) {
      boot();
      work_until_power_loss();
      ++trial_.tally.losses;
      store_.reset();
      computer_->leave_image();
    }
    boot();
    open({});
    operations_.require_writing_works(std::move(*store_));
  }

  const std::string& history() const { return history_; }

 private:
  void boot() {
    history_ += "boot\n";
    computer_.emplace(scratch_.path(), chance_.split(), trial_.ignored_syncs);
    computer_->run_read_only([&] {
      check_store();
      check_snapshot();
    });
    is_first_open_ = true;
  }

  void check_store() {
    report_.reset();
    if (!was_created_ && !is_store(path_)) return;
    const Store reader = open_store(path_, Mode::read);
    model_.check_after_power_loss(reader);
    // What a reader has seen must also be what a writer finds, and survive the next loss.
    model_ = Model(State::of(reader), reader.attrs());
    was_created_ = true;
    report_ = reader.recovery();
    if (!report_) return;
    trial_.tally.recoveries_that_kept_rows += report_->rows > 0 ? 1 : 0;
    trial_.tally.recoveries_that_dropped_rows += report_->dropped.empty() ? 0 : 1;
  }

  void check_snapshot() {
    std::optional<State> found;
    if (std::filesystem::exists(snapshot_path_)) {
      const Store reader = open_store(snapshot_path_, Mode::read);
      require_verified(reader);
      found = State::of(reader);
    }
    require(std::ranges::count(snapshots_, found) > 0, "the snapshot is neither old nor new");
    snapshots_ = {found};
  }

  void work_until_power_loss() {
    const bool interrupts_recovery = (report_ || !was_created_) && chance_.one_in(4);
    if (interrupts_recovery && report_) ++trial_.tally.losses_in_recovery;
    for (int64_t left = interrupts_recovery ? 0 : chance_.between(1, kMostOperationsInBoot);
         left >= 0; --left) {
      const auto draw_fate = [&](int64_t calls) {
        return Fate::draw(chance_, calls, trial_.has_mishaps, left == 0);
      };
      if (store_) {
        const Operation operation = operations_.draw(model_.now());
        perform(operation, draw_fate(operation.calls));
      } else {
        open(draw_fate(32));
      }
    }
  }

  Store open_writer() const {
    return is_store(path_)
               ? open_store(path_, Mode::read_write)
               : open_store(path_, Mode::create, first_capacity_, operations_.encodings());
  }

  bool attempt(const std::string& name, const Fate& fate, const std::function<void()>& job) {
    history_ += fmt::format("  {}{}", name, fate.describe());
    const bool has_returned = computer_->run(fate, job);
    history_ += has_returned ? "\n" : ": cut short\n";
    if (!has_returned && computer_->has_power()) ++trial_.tally.jobs_cut_short;
    return has_returned;
  }

  void open(const Fate& fate) {
    was_created_ |= attempt("open", fate, [&] { store_ = open_writer(); });
    // A writer that went away may have done the recovery, and taken the report with it.
    const std::optional<RowReport> expected = std::exchange(report_, std::nullopt);
    if (!store_ || !computer_->has_power()) return;
    model_.check_live(*store_);
    if (std::exchange(is_first_open_, false)) require_verified(*store_);
    if (!expected) return;
    const std::optional<RowReport> report = store_->recovery();
    require(report && report->rows == expected->rows && report->dropped == expected->dropped,
            "a writer's recovery() differs from a reader's");
  }

  void perform(const Operation& operation, const Fate& fate) {
    const bool is_in_child = fate.mishap == Fate::Mishap::kill;
    if (is_in_child && (operation.replaces_folder || chance_.one_in(2))) abandon_handle();
    model_.start(operation.effect);
    if (operation.is_snapshot) snapshots_.emplace_back(model_.now());
    std::optional<Store> childs_store;  // outlives the job, so the child dies without closing it
    const bool has_returned = attempt(operation.name, fate, [&] {
      operation.run(is_in_child ? childs_store.emplace(open_writer()) : *store_);
    });
    if (has_returned) {
      model_.finish(operation.effect);
      if (operation.is_snapshot) snapshots_ = {model_.now()};
    }
    if (!store_ || !computer_->has_power()) return;
    // After a failed sync, a store refuses to flush until it has been reopened.
    if (store_->closed() || computer_->has_failed_sync()) {
      abandon_handle();
    } else {
      model_.check_live(*store_);
    }
  }

  void abandon_handle() {
    if (!store_->closed()) history_ += "  abandon the handle\n";
    computer_->run_cut_off([&] { store_.reset(); });
  }

  const Trial& trial_;
  Scratch scratch_;
  Path path_ = scratch_ / "store";
  Path snapshot_path_ = scratch_ / "snapshot";
  Random chance_;
  Operations operations_;
  std::optional<int64_t> first_capacity_;
  Model model_;
  std::vector<std::optional<State>> snapshots_{std::nullopt};  // that the disk may hold
  std::optional<RowReport> report_;                            // of this boot's reader
  bool was_created_ = false;
  bool is_first_open_ = true;
  std::optional<Computer> computer_;
  std::optional<Store> store_;
  std::string history_;
};

}  // namespace

void run_workload(const Trial& trial) {
  Workload workload(trial);
  try {
    workload.run();
  } catch (const std::exception& error) {
    require(false, "{}\nafter:\n{}", error.what(), workload.history());
  }
}

}  // namespace tdstore::testing
