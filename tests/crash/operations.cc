#include "tests/crash/operations.h"

#include <fmt/ranges.h>

#include <cerrno>
#include <csignal>

#include "tests/crash/trial.h"
#include "tests/support/rows.h"

namespace tdstore::testing {

using core::Field;

int Hook::before(os::Call call, std::string_view subject, int /*descriptor*/) {
  if (const int error = on_call ? on_call(call, subject) : 0) return error;
  // Only an exchange renames onto a folder that exists.
  const bool is_refused =
      refuses_exchange && call == os::Call::rename && std::filesystem::is_directory(subject);
  return is_refused ? EINVAL : 0;
}

void Hook::disguise(os::Machine& machine) {
  if (has_rebooted) machine.boot_id = "another boot";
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

IdRange append_to(core::Store& store, const Values& values, int64_t wide_bytes) {
  const TestRows rows(values, wide_bytes);
  const Values extra(values.size(), kExtraValue);
  const Shape shape{std::ssize(values)};
  std::vector<Field> fields = rows.batch();
  if (has_extra_key(store))
    fields.push_back({kExtraKey, 0, Field::Kind::tensor, DType::int64, shape, extra.data()});
  return store.extend(fields);
}

namespace op {

Operation open(Mode mode, std::optional<int64_t> capacity) {
  return {"open", [=](Workspace& space) { space.handle = space.open(mode, capacity); },
          [=](Models& models) {
            if (mode == Mode::replace || models.store.kind == Model::Kind::nothing)
              models.store = {.kind = Model::Kind::store, .capacity = capacity};
          }};
}

Operation close() {
  return {"close", [](Workspace& space) {
            space.handle->close();
            space.handle.reset();
          }};
}

Operation append(int64_t first, int64_t count) {
  const Values values = count_from(first, count);
  return {fmt::format("append {}", count),
          [=](Workspace& space) { append_to(*space.handle, values, space.wide_bytes); },
          [=](Models& models) { models.store.append(values); }, true};
}

Operation update(const Values& ids, int64_t first) {
  const Values values = count_from(first, std::ssize(ids));
  return {fmt::format("update {}", ids),
          [=](Workspace& space) {
            const std::vector<bool> was_live =
                space.handle->update(ids, TestRows(values, space.wide_bytes).batch_update());
            for (size_t i = 0; i < ids.size(); ++i) {
              require(was_live.at(i) == space.models.store.is_live(ids[i]),
                      "update is wrong about whether row {} was live", ids[i]);
            }
          },
          [=](Models& models) { models.store.update(ids, values); }, true};
}

Operation assign(int64_t position, int64_t first) {
  return {fmt::format("assign {}", position),
          [=](Workspace& space) {
            space.handle->assign(position, TestRows({first}, space.wide_bytes).row_update());
          },
          [=](Models& models) {
            Model& store = models.store;
            store.update({position + (position < 0 ? store.head : store.tail())}, {first});
          },
          true};
}

Operation allocate(int64_t count) {
  return {fmt::format("allocate {}", count),
          [=](Workspace& space) { space.handle->allocate(count); },
          [=](Models& models) { models.store.append(Values(count, kZeros)); }, true};
}

Operation flush() {
  return {"flush", [](Workspace& space) { space.handle->flush(); }};
}

Operation clear(bool schema) {
  return {"clear", [=](Workspace& space) { space.handle->clear(schema); },
          [](Models& models) { models.store.values.clear(); }};
}

Operation set_attr(const std::string& name, int64_t value) {
  const std::string json = std::to_string(value);
  return {"set_attr", [=](Workspace& space) { space.handle->set_attr(name, json); },
          [=](Models& models) { models.store.attrs[name] = json; }};
}

Operation resize(std::optional<int64_t> capacity) {
  return {fmt::format("resize {}", capacity.value_or(-1)),
          [=](Workspace& space) { space.handle->resize(capacity); },
          [=](Models& models) {
            models.store.capacity = capacity;
            if (capacity) models.store.drop_before(models.store.head - *capacity);
          }};
}

Operation add_keys() {
  return {"add_keys",
          [](Workspace& space) {
            space.handle->add_keys(std::vector<Field>{
                {.kind = Field::Kind::plain_group},
                {.name = kExtraKey, .dtype = DType::int64, .data = &kExtraValue}});
          },
          [](Models& models) { models.store.has_extra_key = true; }};
}

Operation snapshot() {
  return {"snapshot",
          [](Workspace& space) { space.handle->snapshot(space.copy_path, {.overwrite = true}); },
          [](Models& models) { models.copy = models.store; }};
}

Operation save() {
  return {
      "save",
      [](Workspace& space) { core::save(core::to_tree(space.handle->slice({})), space.copy_path); },
      [](Models& models) {
        models.copy = {.kind = Model::Kind::save};
        models.copy.append(models.store.values);
      }};
}

Operation killed(const Operations& operations, const std::string& step, int occurrence) {
  const Operations finished(operations.begin(), operations.end() - (step.empty() ? 0 : 1));
  const auto live_and_die = [=](Workspace& space) {
    space.hook.on_call = nullptr;
    space.run(open());
    space.run(finished);
    if (step.empty()) std::raise(SIGKILL);
    space.hook.on_call = [&, left = occurrence](os::Call, std::string_view subject) mutable {
      return subject == step && --left == 0 ? std::raise(SIGKILL) : 0;
    };
    space.run(operations.back());
  };
  return {"a killed process",
          [=](Workspace& space) {
            require(was_killed(start_child([&] { live_and_die(space); })),
                    "the step \"{}\" never came", step);
          },
          [=](Models& models) {
            for (const Operation& operation : finished) operation.expect(models);
          }};
}

Operation reboot(int64_t head, const Values& values) {
  return {"reboot", [](Workspace& space) { space.hook.has_rebooted = true; },
          [=](Models& models) {
            models.store.head = head;
            models.store.values = values;
          }};
}

}  // namespace op
}  // namespace tdstore::testing
