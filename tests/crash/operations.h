// The operations under test, each with its effect on the model.
#pragma once

#include <array>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "store/os/faults.h"
#include "tests/crash/model.h"
#include "tests/support/rows.h"
#include "tests/support/scratch.h"

namespace tdstore::testing {

// Row widths that the engine writes through a mapping, and with pwrite.
inline constexpr int64_t kMappedBytes = 300;
inline constexpr int64_t kPwriteBytes = 4200;
inline constexpr int64_t kEncodedBytes = TestRows::kWithEncodedKeys;
inline constexpr std::array kAllWidths{kMappedBytes, kPwriteBytes, kEncodedBytes};

// Is the process's fault hook while it exists.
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
};

struct Models {
  bool operator==(const Models&) const = default;

  Model store;
  Model copy;
};

struct Workspace;

struct Operation {
  std::string name;
  std::function<void(Workspace&)> act;
  std::function<void(Models&)> expect = [](Models& /*models*/) {};
  bool writes_rows = false;  // so it must leave no new row if it throws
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

IdRange append_to(core::Store& store, const Values& values, int64_t wide_bytes);

namespace op {

Operation open(Mode mode = Mode::read_write, std::optional<int64_t> capacity = {});
Operation close();
// These write the values first, first + 1, and so on.
Operation append(int64_t first, int64_t count);
Operation update(const Values& ids, int64_t first);
Operation assign(int64_t position, int64_t first);
Operation allocate(int64_t count);
Operation flush();
Operation clear(bool schema = false);
Operation set_attr(const std::string& name, int64_t value);
Operation resize(std::optional<int64_t> capacity);
Operation add_keys();
Operation snapshot();
Operation save();

// Another process does `operations` on a handle of its own. It is killed after them, or, if `step`
// is given, at the `occurrence`th such step of the last one, which then must have no effect.
Operation killed(const Operations& operations, const std::string& step = "", int occurrence = 1);

// Recovery must then find `values`, up to the id `head`.
Operation reboot(int64_t head, const Values& values);

}  // namespace op
}  // namespace tdstore::testing
