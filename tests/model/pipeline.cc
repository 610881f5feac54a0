#include "tests/model/pipeline.h"

#include <algorithm>

#include "tests/model/model.h"
#include "tests/support/require.h"
#include "tests/support/rows.h"

namespace tdstore::testing {
namespace {

using core::Field;
using Stage = Pipeline::Stage;

constexpr int64_t kGroupRows = 3;
constexpr int64_t kLatentWords = 80;  // more than a sector

// A reward is the attempt and the row's value. A reference has that value up to three more times.
class Results {
 public:
  Results(Stage stage, const Values& values, int64_t attempt)
      : is_ragged_(stage == Stage::refer), shape_{std::ssize(values), 2} {
    for (const int64_t value : values) {
      words_.push_back(attempt);
      words_.insert(words_.end(), sizes_.emplace_back(is_ragged_ ? 2 + value % 4 : 2) - 1, value);
    }
  }

  std::vector<Field> fields(bool as_row = false) const {
    const std::span<const int64_t> shape = std::span(shape_).subspan(as_row ? 1 : 0);
    return {{.kind = Field::Kind::plain_group},
            is_ragged_
                ? Field{"reference", 0, Field::Kind::ragged, DType::int64,
                        shape.first(shape.size() - 1), words_.data(), "", sizes_.data(), 1}
                : Field{"reward", 0, Field::Kind::tensor, DType::int64, shape, words_.data()}};
  }

 private:
  bool is_ragged_;
  Shape shape_;
  Values words_;
  Values sizes_;
};

// Null if the batch has no such key.
const int64_t* words_of(const core::Batch& batch, std::string_view name, bool sizes = false) {
  const auto found = std::ranges::find(*batch.schema, name, &core::Entry::name);
  if (found == batch.schema->end()) return nullptr;
  return reinterpret_cast<const int64_t*>(
      (sizes ? batch.sizes : batch.columns)[found - batch.schema->begin()].get());
}

void require_one_winner(std::atomic<int64_t>& winner, int64_t attempt, int64_t value) {
  int64_t known = 0;
  require(winner.compare_exchange_strong(known, attempt) || known == attempt,
          "the row of value {} was filled by attempt {} and by attempt {}", value, known, attempt);
}

}  // namespace

void PipelineJournal::require_all_trained() const {
  for (int64_t value = 1; value <= last_value; ++value)
    require(!rows[value].is_appended || rows[value].is_trained, "the row of value {} is lost",
            value);
}

Pipeline::Pipeline(const Path& path, PipelineJournal& journal, bool waits)
    : journal_(journal),
      timeout_(waits ? std::nullopt : std::optional(Seconds(0))),
      store_(core::Store::open(path, Mode::append,
                               {.capacity = kCapacity,
                                .flush_interval = std::nullopt,
                                .scratch = {"latent"},
                                .consumers = {"score", "refer", "train"},
                                .write_timeout = timeout_})) {
  store_.add_late_keys(Results(Stage::score, {1}, 1).fields(true));
  store_.add_late_keys(Results(Stage::refer, {1}, 1).fields(true), {.ragged = {"reference"}});
}

Pipeline::Outcome Pipeline::generate() {
  const int64_t first = journal_.last_value.fetch_add(kGroupRows) + 1;
  require(first + kGroupRows < PipelineJournal::kMostRows, "the journal is full");
  const TestRows rows = TestRows::range(first, kGroupRows);
  const Values latents(kGroupRows * kLatentWords, first);
  const Shape shape{kGroupRows, kLatentWords};
  std::vector<Field> fields = rows.batch();
  fields.push_back({"latent", 0, Field::Kind::tensor, DType::int64, shape, latents.data()});
  try {
    store_.add_episode(fields);
  } catch (const FullError&) {
    if (!timeout_) throw;
    return Outcome::had_to_wait;
  } catch (const FinishedError&) {
    return Outcome::ended;
  }
  for (int64_t i = 0; i < kGroupRows; ++i) journal_.rows[first + i].is_appended = true;
  return Outcome::worked;
}

core::Consumer& Pipeline::member_of(Stage stage) {
  std::optional<core::Consumer>& member = members_.at(static_cast<size_t>(stage));
  if (member) return *member;
  if (stage == Stage::score) return member.emplace(store_, "score", 4);
  if (stage == Stage::refer)
    return member.emplace(store_, "refer", 2, ConsumerOptions{.needs = {"reward"}});
  return member.emplace(store_, "train", 2,
                        ConsumerOptions{.needs = {"reward", "reference"}, .whole_episodes = true});
}

void Pipeline::fill(Stage stage, const Values& ids, const Values& values) {
  const int64_t attempt = ++journal_.last_attempt;
  const std::vector<bool> has_won = store_.fill(ids, Results(stage, values, attempt).fields());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (has_won[i])
      require_one_winner(journal_.rows[values[i]].winners[stage == Stage::refer ? 1 : 0], attempt,
                         values[i]);
  }
}

void Pipeline::check_fills(const core::Batch& batch) const {
  const int64_t* values = words_of(batch, "value");
  for (const Stage stage : {Stage::score, Stage::refer}) {
    const bool is_ragged = stage == Stage::refer;
    const int64_t* words = words_of(batch, is_ragged ? "reference" : "reward");
    for (int64_t row = 0; words != nullptr && row < batch.rows; ++row) {
      const int64_t size = is_ragged ? words_of(batch, "reference", true)[row] : 2;
      require(size == (is_ragged ? 2 + values[row] % 4 : 2) &&
                  std::count(words + 1, words + size, values[row]) == size - 1,
              "the row of value {} has a fill that is not its own", values[row]);
      require_one_winner(journal_.rows[values[row]].winners[is_ragged ? 1 : 0], words[0],
                         values[row]);
      words += size;
    }
  }
}

Pipeline::Outcome Pipeline::run(Stage stage) {
  if (stage == Stage::generate) return generate();
  std::optional<core::Taken> taken;
  try {
    taken = member_of(stage).take({.timeout = timeout_});
  } catch (const EmptyError&) {
    if (!timeout_) throw;
    return Outcome::had_to_wait;
  }
  if (!taken) return Outcome::ended;
  const Values values = values_of(taken->batch);
  check_fills(taken->batch);
  journal_.redeliveries += words_of(taken->batch, "deliveries")[0] > 1 ? 1 : 0;
  if (stage != Stage::train) {
    fill(stage, taken->ids, values);
    return Outcome::worked;
  }
  require(std::ssize(values) % kGroupRows == 0, "a batch of groups has {} rows", values.size());
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    require((values[i] - 1) % kGroupRows == i % kGroupRows, "a group is not whole");
    journal_.rows[values[i]].is_trained = true;
  }
  return Outcome::worked;
}

void Pipeline::write_latents(int64_t value) {
  const IdRange live = store_.ids();
  if (live.size() == 0) return;
  const Values latents(live.size() * kLatentWords, value);
  const Shape shape{live.size(), kLatentWords};
  store_.update(
      count_from(live.start, live.size()),
      std::vector<Field>{{.kind = Field::Kind::plain_group},
                         {"latent", 0, Field::Kind::tensor, DType::int64, shape, latents.data()}});
}

void Pipeline::run_any(Random& random) {
  const int64_t choice = random.below(20);
  const Stage stage = kStages.at(random.below(kStages.size()));
  if (choice == 0) return write_latents(random.between(1, 1000));
  if (choice == 1) return members_.at(static_cast<size_t>(stage)).reset();
  if (choice == 2 && store_.finished()) return store_.resume();
  if (choice == 3 && random.one_in(3)) return store_.finish();
  if (choice == 4) {
    // This limit never binds, but it has a file, which each sample changes.
    store_.set_rate_limit(RateLimit{.min_size = 0, .error_buffer = 1e9});
    if (store_.size() > 0) values_of(store_.sample(2));
    return;
  }
  run(stage);
}

void Pipeline::run_to_end() {
  store_.finish();
  for (const Stage stage : kStages) {
    Outcome outcome = Outcome::worked;
    while (outcome == Outcome::worked) outcome = run(stage);
    require(outcome == Outcome::ended, "stage {} waits for good", static_cast<int>(stage));
  }
  for (const ConsumerStatus& name : store_.consumers())
    require(name.held + name.waiting == 0, "{} has rows left at its end", name.name);
  for (const int64_t value : values_of(store_)) journal_.rows[value].is_appended = true;
  journal_.require_all_trained();
  check();
}

void Pipeline::check() const {
  require_verified(store_.verify());
  if (store_.size() == 0) return;
  const core::Batch all = store_.slice({});
  values_of(all);
  for (int64_t row = 0; row < all.rows; ++row) {
    const int64_t* latent = words_of(all, "latent") + row * kLatentWords;
    require(std::count(latent, latent + kLatentWords, latent[0]) == kLatentWords,
            "a latent is torn");
  }
  for (const Key& key : store_.late_keys()) {
    Values ids = count_from(store_.ids().start, all.rows);
    std::erase_if(ids, [&](int64_t id) { return !store_.filled({&id, 1}, {key})[0]; });
    check_fills(store_.get(ids, {"value", key}));
  }
}

bool Pipeline::has_only_zero_latents() const {
  if (store_.size() == 0) return true;
  const core::Batch all = store_.slice({}, {"latent"});
  const int64_t* words = words_of(all, "latent");
  return std::count(words, words + all.rows * kLatentWords, 0) == all.rows * kLatentWords;
}

}  // namespace tdstore::testing
