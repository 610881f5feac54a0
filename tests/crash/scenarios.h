// The situations in which every step is cut short in turn.
#pragma once

#include <ostream>

#include "tests/crash/operations.h"

namespace tdstore::testing {

struct Scenario {
  // The other handles that may be open all along.
  enum class Company : uint8_t { none, reader, reader_and_writer };

  friend void PrintTo(const Scenario& scenario, std::ostream* out) { *out << scenario.name; }

  std::string name;
  Operations history{};  // by earlier processes
  Operations lead_in{};  // by the victim, unharmed
  Operations watched{};
  Company company = Company::none;
  int64_t wide_bytes = kMappedBytes;
  bool refuses_exchange = false;
  bool refuses_links = false;
};

inline std::vector<Scenario> all_scenarios() {
  using namespace op;
  constexpr auto kShared = Scenario::Company::reader_and_writer;
  // Ids 0 to 5, flushed, in a ring of 8. The lead-in then wraps it with the unflushed ids 6 to 9.
  const Operations ring{open(Mode::create, 8), append(1, 6), set_attr("step", 1), close()};
  const Operations wrapped{open(), append(7, 4)};
  const auto ring_then = [&](const Operations& more) {
    Operations history = ring;
    history.insert(history.end(), more.begin(), more.end());
    return history;
  };
  const Operations ring_with_added_keys = ring_then({open(), add_keys(), close()});
  const Operations ring_with_hidden_rows = ring_then({open(), hide({1, 4}), close()});
  const Operation dead_updater =
      killed({append(7, 4), update({2}, 40), update({2, 5, 8}, 50)}, "update: after a column", 2);

  std::vector<Scenario> all{
      {"Create", {}, {}, {open(Mode::append, 8), append(1, 3), close()}},
      {"FirstWrite", {open(Mode::create, 8), close()}, {open()}, {append(1, 3)}, kShared},
      {"Flush", ring, {open(), append(7, 4), update({3, 8}, 50)}, {flush()}, kShared},
      {"Close", ring, {open(), append(7, 4), update({3, 8}, 50)}, {close()}, kShared},
      {"Clear", ring, wrapped, {clear(), append(20, 2)}, kShared},
      {"SetAttr", ring, wrapped, {set_attr("step", 2), set_attr("other", 3)}, kShared},
      {"SnapshotNew", ring, wrapped, {snapshot()}, kShared},
      {"AddKeys", ring, wrapped, {add_keys()}},
      {"AddKeysWithoutLinks", ring, wrapped, {add_keys()}, {}, kEncodedBytes, false, true},
      {"ExtendFrom", ring, wrapped, {extend_from({2, 3, 5, 8})}, kShared},
      {"ClearSchema", ring, wrapped, {clear(true)}},
      {"FirstHide", ring, wrapped, {hide({0, 3, 8}), append(20, 1), flush()}, kShared},
      {"Unhide",
       ring_with_hidden_rows,
       wrapped,
       {hide({7, 9}), hide({4, 7}, false), close()},
       kShared},
      {"DeadDeclarer",
       ring,
       {killed({hide({3})}, "declare: before it shows")},
       {open(), append(20, 1), hide({4})},
       kShared},
      {"SnapshotHidden", ring_with_hidden_rows, wrapped, {snapshot()}, kShared},
      {"ResizeHidden", ring_with_hidden_rows, wrapped, {resize(7)}},
      {"AddKeysHidden", ring_with_hidden_rows, wrapped, {add_keys()}},
      // The ids 6 and 7 return after the recovery, and must not be hidden then.
      {"RecoveryHidden",
       ring_then({killed({hide({2}), append(7, 2), hide({6, 7})}), reboot(6, {1, 2, 3, 4, 5, 6})}),
       {},
       {open(), append(20, 2)},
       Scenario::Company::reader},
  };
  for (const int64_t wide : kAllWidths) {
    const auto add = [&](Scenario scenario) {
      scenario.name += wide == kMappedBytes   ? "Mapped"
                       : wide == kPwriteBytes ? "Pwrite"
                                              : "Encoded";
      scenario.wide_bytes = wide;
      all.push_back(std::move(scenario));
    };
    // Long enough to outgrow the space that the first write reserved.
    const int64_t many = wide == kEncodedBytes ? 12 : 80'000 / wide;
    const Operations growing{open(Mode::create), append(1, 2), close()};
    add({"AppendGrowing", growing, {}, {open(), append(3, 1), append(4, many)}, kShared});
    add({"AppendWrapping", ring, {open()}, {append(7, 5), allocate(2), append(20, 8)}, kShared});
    add({"UpdateFlushed", ring, {open()}, {update({4, 1}, 50), update({1, 2}, 60)}, kShared});
    add({"UpdateUnflushed", ring, wrapped, {update({7, 8}, 50), update({0, 3, 8}, 60)}, kShared});
    add({"RollBack", ring, {dead_updater}, {open(), append(20, 1)}, kShared});
    if (wide == kEncodedBytes) {
      add({"FirstWrite",
           {open(Mode::create, 8), close()},
           {open()},
           {append(1, 3), flush()},
           kShared});
      add({"Clear", ring, wrapped, {clear(), append(20, 2)}, kShared});
      add({"Resize", ring, wrapped, {resize(5)}});
      add({"ExtendFrom", ring, wrapped, {extend_from({2, 3, 5, 8})}, kShared});
      add({"AddKeys", ring, wrapped, {add_keys()}});
      add({"DropKey", ring_with_added_keys, wrapped, {drop_key(Added::at_root)}});
    }
    // Ids 0 and 1 were overwritten, and nothing that the killed process did was flushed.
    add({"Recovery",
         ring_then({dead_updater, reboot(6, {3, 4, 5, 6})}),
         {},
         {open(), append(20, 1)},
         Scenario::Company::reader});
  }
  for (const bool refuses_exchange : {false, true}) {
    const auto add = [&](Scenario scenario) {
      if (refuses_exchange) scenario.name += "WithoutExchange";
      scenario.refuses_exchange = refuses_exchange;
      all.push_back(std::move(scenario));
    };
    add({"SaveOver", ring_then({open(), save(), close()}), wrapped, {save()}});
    add({"SnapshotOver", ring_then({open(), snapshot(), close()}), wrapped, {snapshot()}});
    add({"Resize", ring, wrapped, {resize(5)}});
    add({"RenameKey",
         ring_with_added_keys,
         wrapped,
         {rename_key(Added::at_root)},
         {},
         kEncodedBytes});
    add({"Replace", ring, {}, {open(Mode::replace, 4)}});
  }
  return all;
}

}  // namespace tdstore::testing
