// Random operations through two handles, compared with the model after each one.

#include <gtest/gtest.h>

#include "tests/crash/operations.h"
#include "tests/crash/trial.h"
#include "tests/model/chooser.h"

namespace tdstore::testing {
namespace {

constexpr int kOperations = 60;
constexpr int64_t kLargestCapacity = 12;

class Sequence {
 public:
  explicit Sequence(Random& random)
      : random_(random),
        chooser_(random.split(), kLargestCapacity),
        space_(kAllWidths[random.below(kAllWidths.size())]) {
    space_.run({op::open(Mode::create, chooser_.capacity()), op::append(1, 1)});
    other_ = space_.open(Mode::read_write);
  }

  void run() {
    std::string names;
    try {
      for (int i = 0; i < kOperations; ++i) {
        if (random_.one_in(2)) std::swap(space_.handle, other_);
        const Operation operation = pick();
        names += operation.name + "; ";
        perform(operation);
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
  Operation pick() {
    const Model& model = space_.models.store;
    return random_.one_in(16) ? op::killed({chooser_.append(model)}) : chooser_.any(model);
  }

  void perform(const Operation& operation) {
    if (operation.replaces_folder) {
      EXPECT_THROW(operation.act(space_), BusyError);
    }
    if (operation.replaces_folder || (operation.closes && random_.one_in(2))) other_.reset();
    space_.run(operation);
    if (operation.closes) space_.run(op::open());
  }

  void check(const Operation& last) {
    const Model& model = space_.models.store;
    require_same(observe(*space_.handle), model, "the handle");
    require_same(observe(*other_), model, "the other handle");
    if (random_.one_in(4)) require_same(observe(space_.store_path), model, "a new reader");
    if (last.writes_copy)
      require_same(observe(space_.copy_path), space_.models.copy, "the snapshot");
    if (model.values.empty()) return;
    require(read_values(other_->get(count_from(model.tail(), model.head - model.tail()))) ==
                model.values,
            "get disagrees with slice");
    if (model.hidden.size() == model.values.size()) {
      EXPECT_THROW(other_->sample(4), EmptyError);
      return;
    }
    const core::Batch sample = other_->sample(4);
    const Values ids = sampled_ids(sample);
    const Values values = read_values(sample);
    for (size_t i = 0; i < ids.size(); ++i) {
      require(model.at(ids[i]) == values[i], "a sample has {} for row {}", values[i], ids[i]);
      require(!model.hidden.contains(ids[i]), "a sample has the hidden row {}", ids[i]);
    }
  }

  Random& random_;
  Chooser chooser_;
  Workspace space_;
  std::optional<core::Store> other_;
};

TEST(Sequence, AgreesWithTheModel) {
  run_seeds(trials(400) / 10, [](Random& random) { Sequence(random).run(); });
}

}  // namespace
}  // namespace tdstore::testing
