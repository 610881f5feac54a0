#include "tests/model/workspace.h"

#include <cerrno>

namespace tdstore::testing {

int Hook::before(os::Call call, std::string_view subject, int /*descriptor*/) {
  if (const int error = on_call ? on_call(call, subject) : 0) return error;
  // Only a hard link is made from a file that exists, outside a draft's own folder.
  if (refuses_links && call == os::Call::create && subject.find(".tdstore-tmp") == subject.npos &&
      std::filesystem::exists(subject))
    return EPERM;
  // Only an exchange renames onto a folder that exists.
  const bool is_refused =
      refuses_exchange && call == os::Call::rename && std::filesystem::is_directory(subject);
  return is_refused ? EINVAL : 0;
}

void Hook::disguise(os::Machine& machine) {
  if (has_rebooted) machine.boot_id = "another boot";
}

Models Operation::result(Models before) const {
  expect(before);
  return before;
}

std::vector<Model> Operation::unfinished(const Models& before) const {
  if (partly) return partly(before.store);
  if (!writes_rows) return {before.store};
  Model evicted = before.store;
  evicted.drop_before(result(before).store.tail());
  return {before.store, evicted};
}

core::Store Workspace::open(Mode mode, std::optional<int64_t> capacity) const {
  return core::Store::open(store_path, mode,
                           {.capacity = capacity,
                            .encodings = TestRows::encodings_for(wide_bytes),
                            .flush_interval = std::nullopt,
                            .seed = 1});
}

void Workspace::run(const Operation& operation) {
  operation.act(*this);
  operation.expect(models);
}

void Workspace::run(const Operations& operations) {
  for (const Operation& operation : operations) run(operation);
}

}  // namespace tdstore::testing
