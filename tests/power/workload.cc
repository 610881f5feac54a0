// A store's life over several boots, each of which checks what the one before it left.

#include <algorithm>

#include "format/file_names.h"
#include "tests/model/chooser.h"
#include "tests/model/operations.h"
#include "tests/model/promises.h"
#include "tests/power/trials.h"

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
        space_(kRowWidths[chance_.below(kRowWidths.size())]),
        chooser_(chance_.split(), kLargestCapacity),
        first_capacity_(chooser_.capacity()),
        promises_({.kind = Model::Kind::store, .capacity = first_capacity_}) {}

  void run() {
    for (int loss = 0; loss < kLossesInTrial; ++loss) {
      boot();
      work_until_power_loss();
      ++trial_.tally.losses;
      space_.handle.reset();
      computer_->leave_image();
    }
    boot();
    open({});
    require_writing_works(space_);
  }

  const std::string& history() const { return history_; }

 private:
  void boot() {
    history_ += "boot\n";
    computer_.emplace(space_.scratch.path(), chance_.split(), trial_.ignored_syncs);
    computer_->run_read_only([&] {
      check_store();
      check_snapshot();
    });
    is_first_open_ = true;
  }

  void check_store() {
    report_.reset();
    if (!was_created_ && !is_store(space_.store_path)) return;
    const Store reader = Store::open(space_.store_path);
    // What a reader has seen must also be what a writer finds, and survive the next loss.
    promises_ = Promises(promises_.check_after_power_loss(reader));
    was_created_ = true;
    report_ = reader.recovery();
    if (!report_) return;
    trial_.tally.recoveries_that_kept_rows += report_->rows > 0 ? 1 : 0;
    trial_.tally.recoveries_that_dropped_rows += report_->dropped.empty() ? 0 : 1;
  }

  void check_snapshot() {
    Model found;
    if (std::filesystem::exists(space_.copy_path)) {
      const Store reader = Store::open(space_.copy_path);
      require_verified(reader.verify());
      found = observe(reader);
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
      if (space_.handle) {
        const Operation operation = chooser_.any(space_.models.store);
        perform(operation, draw_fate(operation.calls));
      } else {
        open(draw_fate(32));
      }
    }
  }

  Store open_writer() const {
    return is_store(space_.store_path) ? space_.open(Mode::read_write)
                                       : space_.open(Mode::create, first_capacity_);
  }

  bool attempt(const std::string& name, const Fate& fate, const std::function<void()>& job) {
    history_ += fmt::format("  {}{}", name, fate.describe());
    const bool has_returned = computer_->run(fate, job);
    history_ += has_returned ? "\n" : ": cut short\n";
    if (!has_returned && computer_->has_power()) ++trial_.tally.jobs_cut_short;
    return has_returned;
  }

  void open(const Fate& fate) {
    was_created_ |= attempt("open", fate, [&] { space_.handle = open_writer(); });
    // A writer that went away may have done the recovery, and taken the report with it.
    const std::optional<RowReport> expected = std::exchange(report_, std::nullopt);
    if (!space_.handle || !computer_->has_power()) return;
    space_.models.store = promises_.check_live(*space_.handle);
    if (std::exchange(is_first_open_, false)) require_verified(space_.handle->verify());
    if (!expected) return;
    const std::optional<RowReport> report = space_.handle->recovery();
    require(report && report->rows == expected->rows && report->dropped == expected->dropped,
            "a writer's recovery() differs from a reader's");
  }

  void perform(const Operation& operation, const Fate& fate) {
    const bool is_in_child = fate.mishap == Fate::Mishap::kill;
    if (is_in_child && (operation.replaces_folder || chance_.one_in(2))) abandon_handle();
    const Models result = operation.result(space_.models);
    promises_.start(operation);
    if (operation.writes_copy) snapshots_.push_back(result.copy);
    std::optional<Store> inherited;  // outlives the job, so the child dies without closing it
    const bool has_returned = attempt(operation.name, fate, [&] {
      if (is_in_child) inherited = std::exchange(space_.handle, open_writer());
      operation.act(space_);
    });
    if (has_returned) {
      promises_.finish(operation);
      if (operation.writes_copy) snapshots_ = {result.copy};
    }
    if (!space_.handle || !computer_->has_power()) return;
    // After a failed sync, a store refuses to flush until it has been reopened.
    if (space_.handle->closed() || computer_->has_failed_sync()) {
      abandon_handle();
    } else {
      space_.models.store = promises_.check_live(*space_.handle);
    }
  }

  void abandon_handle() {
    if (!space_.handle->closed()) history_ += "  abandon the handle\n";
    computer_->run_cut_off([&] { space_.handle.reset(); });
  }

  const Trial& trial_;
  Random chance_;
  std::optional<Computer> computer_;  // outlives the workspace's handle
  Workspace space_;
  Chooser chooser_;
  std::optional<int64_t> first_capacity_;
  Promises promises_;
  std::vector<Model> snapshots_{Model()};  // that the disk may hold
  std::optional<RowReport> report_;        // of this boot's reader
  bool was_created_ = false;
  bool is_first_open_ = true;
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
