// Runs commands on a store, one from each line of its input. This one file is built against today's
// engine and against the first release's, so it may use only what both of them have.

#include <fmt/ranges.h>

#include <csignal>
#include <iostream>
#include <iterator>
#include <map>
#include <sstream>

#include "store/os/faults.h"
#include "tests/support/rows.h"

namespace tdstore::testing {
namespace {

using core::Store;
using Numbers = std::vector<int64_t>;

// Kills this process at a chosen step, or at a chosen call of any kind.
struct Killer : os::Faults {
  int before(os::Call call, std::string_view /*subject*/, int /*descriptor*/) override {
    const bool counts = call == os::Call::step || !counts_only_steps;
    return counts && --left == 0 ? std::raise(SIGKILL) : 0;
  }

  bool counts_only_steps = false;
  int64_t left = 0;
};

// One line of JSON. It throws for a torn row.
void show(const Store& store) {
  const bool has_rows = store.size() > 0;
  std::vector<Numbers> episodes;
  Numbers ended;
  for (const Episode& episode : has_rows ? store.episodes() : std::vector<Episode>()) {
    episodes.push_back(store.episode_ids(episode.id));
    if (episode.ended) ended.push_back(episode.id);
  }
  fmt::print(R"({{"ids": [{}, {}], "values": {}, "priorities": {}, "max_priority": {}, )"
             R"("episodes": {}, "ended": {}, "attrs": {}, "recovered": {}, "verified": {}}})"
             "\n",
             store.ids().start, store.ids().stop, values_of(store),
             has_rows ? store.priorities() : std::vector<float>(), store.max_priority(), episodes,
             ended, store.attrs(), store.recovery().has_value(), store.verify().ok());
}

class Peer {
 public:
  Peer(Path path, int64_t wide_bytes) : path_(std::move(path)), wide_bytes_(wide_bytes) {}
  Peer(const Peer&) = delete;
  Peer& operator=(const Peer&) = delete;
  ~Peer() { os::faults = nullptr; }

  void run(const std::string& command, const Numbers& numbers) {
    const std::map<std::string, Mode> modes{
        {"r", Mode::read}, {"r+", Mode::read_write}, {"a", Mode::append}, {"x", Mode::create}};
    if (modes.contains(command)) {
      handles_.push_back(Store::open(path_, modes.at(command), options(numbers)));
    } else if (command == "temporary") {
      handles_.push_back(Store::temporary(options(numbers), {}, path_));
    } else if (command == "die") {
      std::raise(SIGKILL);
    } else if (command == "die-at-step" || command == "die-at-call") {
      killer_.counts_only_steps = command == "die-at-step";
      killer_.left = numbers.at(0);
      os::faults = &killer_;
    } else if (command == "verify") {
      fmt::print("{}\n", core::verify(path_).ok());
    } else if (command == "show") {
      for (const Store& handle : handles_) show(handle);
    } else {
      use(handles_.at(handles_.size() - 1), command, numbers);
    }
  }

 private:
  StoreOptions options(const Numbers& capacity) const {
    StoreOptions options{.encodings = TestRows::encodings_for(wide_bytes_),
                         .flush_interval = std::nullopt};
    if (!capacity.empty()) options.capacity = capacity[0];
    return options;
  }

  void use(Store& store, const std::string& command, const Numbers& numbers) {
    if (command == "append") {  // the stream, and then the values
      append(store, numbers.at(0), {numbers.begin() + 1, numbers.end()});
    } else if (command == "update") {  // the first new value, and then the ids
      const int64_t first = numbers.at(0);
      const Numbers ids(numbers.begin() + 1, numbers.end());
      store.update(ids, TestRows::range(first, std::ssize(ids), wide_bytes_).batch_update());
    } else if (command == "priority") {  // the id, and then the priority
      store.update_priority(Numbers{numbers.at(0)}, std::vector<double>(1, numbers.at(1)));
    } else if (command == "end") {
      store.end_episode(numbers.at(0));
    } else if (command == "attr") {
      store.set_attr("step", std::to_string(numbers.at(0)));
    } else if (command == "flush") {
      store.flush();
    } else if (command == "close") {
      store.close();
      handles_.pop_back();
    } else {
      throw std::invalid_argument("no such command: " + command);
    }
  }

  // A row whose value is a multiple of 10 ends its episode.
  void append(Store& store, int64_t stream, const Numbers& values) const {
    const TestRows rows(values, wide_bytes_);
    std::vector<uint8_t> done;
    for (const int64_t value : values) done.push_back(value % 10 == 0 ? 1 : 0);
    const Shape shape{std::ssize(values)};
    std::vector<core::Field> fields = rows.batch();
    fields.push_back(
        {.name = "done", .dtype = DType::boolean, .shape = shape, .data = done.data()});
    store.extend(fields, {.stream = {stream}});
  }

  Path path_;
  int64_t wide_bytes_;
  Killer killer_;
  std::vector<Store> handles_;  // commands write through the newest
};

}  // namespace
}  // namespace tdstore::testing

int main(int count, char** arguments) try {
  if (count != 3) throw std::invalid_argument("give a path, and the width of a row in bytes");
  // The first release's rows have no such switch.
  []<class Keys = tdstore::testing::EncodedKeys>() {
    if constexpr (requires { Keys::has_camera; }) Keys::has_camera = false;
  }();
  tdstore::testing::Peer peer(arguments[1], std::stoll(arguments[2]));
  for (std::string line; std::getline(std::cin, line); std::fflush(stdout)) {
    std::istringstream words(line);
    std::string command;
    if (words >> command) peer.run(command, {std::istream_iterator<int64_t>(words), {}});
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
