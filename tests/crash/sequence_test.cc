// Random operations through two handles, compared with the model after each one.

#include <gtest/gtest.h>

#include "tests/crash/operations.h"
#include "tests/crash/trial.h"
#include "tests/support/rows.h"

namespace tdstore::testing {
namespace {

constexpr int kOperations = 60;
constexpr int64_t kMostRows = 12;

class Sequence {
 public:
  explicit Sequence(Random& random)
      : random_(random), space_(kAllWidths[random.below(kAllWidths.size())]) {
    space_.run({op::open(Mode::create, pick_capacity()), op::append(1, 1)});
    other_ = space_.open(Mode::read_write);
  }

  void run() {
    std::string names;
    try {
      for (int i = 0; i < kOperations; ++i) {
        if (random_.one_in(2)) std::swap(space_.handle, other_);
        const Operation operation = pick();
        names += operation.name + "; ";
        space_.run(operation);
        if (!other_) other_ = space_.open(Mode::read_write);
        check(operation);
      }
      other_->close();
      space_.run(op::close());
      require_same(observe(space_.store_path), space_.models.store, "the closed store");
    } catch (const std::exception& error) {
      require(false, "after {}{}", names, error.what());
    }
  }

 private:
  std::optional<int64_t> pick_capacity() {
    return random_.one_in(4) ? std::nullopt : std::optional(random_.between(1, kMostRows));
  }

  // They may repeat, and may have been evicted.
  Values pick_ids() {
    const Model& model = space_.models.store;
    Values ids(random_.between(1, 4));
    for (int64_t& id : ids)
      id = random_.between(std::max<int64_t>(model.tail() - 2, 0), model.head - 1);
    return ids;
  }

  Operation pick() {
    const Model& model = space_.models.store;
    const int64_t count = random_.between(1, model.capacity.value_or(kMostRows));
    const int64_t size = std::ssize(model.values);
    const int64_t first = next_value_ += kMostRows;
    switch (random_.below(16)) {
      case 0:
      case 1: return op::update(pick_ids(), first);
      case 2: return size > 0 ? op::assign(random_.between(-size, size - 1), first) : op::flush();
      case 3: return op::allocate(count);
      case 4: return op::clear();
      case 5:
      case 6: return op::flush();
      case 7: return op::snapshot();
      case 8: return op::set_attr("step", first);
      case 9: return resize(pick_capacity());
      case 10: return reopen(random_.one_in(2));
      case 11: return op::killed({op::append(first, count)});
      default: return op::append(first, count);
    }
  }

  Operation resize(std::optional<int64_t> capacity) {
    EXPECT_THROW(space_.handle->resize(capacity), BusyError);
    other_.reset();
    return op::resize(capacity);
  }

  Operation reopen(bool both) {
    if (both) other_.reset();
    space_.run(op::close());
    return op::open();
  }

  void check(const Operation& last) {
    const Model& model = space_.models.store;
    require_same(observe(*space_.handle), model, "the handle");
    require_same(observe(*other_), model, "the other handle");
    if (random_.one_in(4)) require_same(observe(space_.store_path), model, "a new reader");
    if (last.name == "snapshot")
      require_same(observe(space_.copy_path), space_.models.copy, "the snapshot");
    if (model.values.empty()) return;
    require(read_values(other_->get(count_from(model.tail(), model.head - model.tail()))) ==
                model.values,
            "get disagrees with slice");
    const core::Batch sample = other_->sample(4);
    const Values ids = sampled_ids(sample);
    const Values values = read_values(sample);
    for (size_t i = 0; i < ids.size(); ++i)
      require(model.at(ids[i]) == values[i], "a sample has {} for row {}", values[i], ids[i]);
  }

  Random& random_;
  Workspace space_;
  std::optional<core::Store> other_;
  int64_t next_value_ = 1;
};

TEST(Sequence, AgreesWithTheModel) {
  run_seeds(trials(400) / 10, [](Random& random) { Sequence(random).run(); });
}

}  // namespace
}  // namespace tdstore::testing
