// A store under test, beside the model of what it should hold.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "store/os/faults.h"
#include "tests/model/model.h"
#include "tests/support/rows.h"
#include "tests/support/scratch.h"

namespace tdstore::testing {

// Row widths that the engine writes through a mapping, and with pwrite.
inline constexpr int64_t kMappedBytes = 300;
inline constexpr int64_t kPwriteBytes = 4200;
inline constexpr int64_t kEncodedBytes = TestRows::kWithEncodedKeys;
inline constexpr std::array kAllWidths{kMappedBytes, kPwriteBytes, kEncodedBytes};

// Becomes the process's fault hook when it is made. A simulated computer takes its place.
class Hook : public os::Faults {
 public:
  Hook() { os::faults = this; }
  Hook(const Hook&) = delete;
  Hook& operator=(const Hook&) = delete;
  ~Hook() override { os::faults = nullptr; }

  int before(os::Call call, std::string_view subject, int descriptor) override;
  void disguise(os::Machine& machine) override;

  std::function<int(os::Call, std::string_view subject)> on_call;
  bool has_rebooted = false;
  bool refuses_exchange = false;
  bool refuses_links = false;
};

struct Models {
  bool operator==(const Models&) const = default;

  Model store;
  Model copy;
};

struct Workspace;

struct Operation {
  Models result(Models before) const;
  // The store if the operation is cut short: as it was, without the rows that an append would
  // have evicted, or as `partly` says. The only other outcome that is allowed is result().
  std::vector<Model> unfinished(const Models& before) const;

  std::string name;
  std::function<void(Workspace&)> act;
  std::function<void(Models&)> expect = [](Models& /*models*/) {};
  // For an operation that is not atomic: what it makes of a store on its way.
  std::function<std::vector<Model>(const Model&)> partly{};
  bool writes_rows = false;      // so it must leave no new row if it throws
  bool flushes = false;          // once it returns, every row survives a power loss
  bool closes = false;           // the workspace then has no handle
  bool replaces_folder = false;  // so it needs the only handle
  bool writes_copy = false;
  // Roughly how many of its calls change something, so that a random fault can land on any.
  int64_t calls = 16;
};
using Operations = std::vector<Operation>;

// A folder with a place for a store and one for a snapshot or save of it.
struct Workspace {
  explicit Workspace(int64_t wide = kMappedBytes) : wide_bytes(wide) {}

  // Without background flushes, whose thread would make the order of calls vary.
  core::Store open(Mode mode, std::optional<int64_t> capacity = {}) const;
  void run(const Operation& operation);
  void run(const Operations& operations);

  int64_t wide_bytes;
  Scratch scratch;
  Path store_path = scratch / "store";
  Path copy_path = scratch / "copy";
  Hook hook;
  Models models;
  std::optional<core::Store> handle;  // that operations use
};

}  // namespace tdstore::testing
