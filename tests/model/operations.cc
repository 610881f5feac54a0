#include "tests/model/operations.h"

#include <fmt/ranges.h>

namespace tdstore::testing::op {
namespace {

using core::Field;

// `extra` holds kExtraValue for each row.
std::vector<Field> with_extra_key(const core::Store& store, std::vector<Field> fields,
                                  std::span<const int64_t> shape, const int64_t* extra) {
  if (has_extra_key(store))
    fields.push_back({kExtraKey, 0, Field::Kind::tensor, DType::int64, shape, extra});
  return fields;
}

}  // namespace

Operation open(Mode mode, std::optional<int64_t> capacity) {
  return {.name = "open",
          .act = [=](Workspace& space) { space.handle = space.open(mode, capacity); },
          .expect =
              [=](Models& models) {
                if (mode == Mode::replace || models.store.kind == Model::Kind::nothing)
                  models.store = {.kind = Model::Kind::store, .capacity = capacity};
              }};
}

Operation close() {
  const auto act = [](Workspace& space) {
    space.handle->close();
    space.handle.reset();
  };
  return {.name = "close", .act = act, .flushes = true, .closes = true, .calls = 27};
}

Operation add(int64_t value) {
  const auto act = [=](Workspace& space) {
    const TestRows rows({value}, space.wide_bytes);
    space.handle->add(with_extra_key(*space.handle, rows.row(), {}, &kExtraValue));
  };
  return {.name = "add",
          .act = act,
          .expect = [=](Models& models) { models.store.append({value}); },
          .writes_rows = true};
}

Operation append(int64_t first, int64_t count) {
  const Values values = count_from(first, count);
  const auto act = [=](Workspace& space) {
    const TestRows rows(values, space.wide_bytes);
    const Values extra(count, kExtraValue);
    space.handle->extend(with_extra_key(*space.handle, rows.batch(), {&count, 1}, extra.data()));
  };
  return {.name = fmt::format("append {}", count),
          .act = act,
          .expect = [=](Models& models) { models.store.append(values); },
          .writes_rows = true};
}

Operation update(const Values& ids, int64_t first) {
  const Values values = count_from(first, std::ssize(ids));
  const auto act = [=](Workspace& space) {
    const std::vector<bool> was_live =
        space.handle->update(ids, TestRows(values, space.wide_bytes).batch_update());
    for (size_t i = 0; i < ids.size(); ++i) {
      require(was_live.at(i) == space.models.store.is_live(ids[i]),
              "update is wrong about whether row {} was live", ids[i]);
    }
  };
  return {.name = fmt::format("update {}", ids),
          .act = act,
          .expect = [=](Models& models) { models.store.update(ids, values); },
          .writes_rows = true,
          .calls = 10};
}

Operation assign(int64_t position, int64_t first) {
  const auto act = [=](Workspace& space) {
    space.handle->assign(position, TestRows({first}, space.wide_bytes).row_update());
  };
  const auto expect = [=](Models& models) {
    Model& store = models.store;
    store.update({position + (position < 0 ? store.head : store.tail())}, {first});
  };
  return {.name = fmt::format("assign {}", position),
          .act = act,
          .expect = expect,
          .writes_rows = true,
          .calls = 10};
}

Operation allocate(int64_t count) {
  return {.name = fmt::format("allocate {}", count),
          .act = [=](Workspace& space) { space.handle->allocate(count); },
          .expect = [=](Models& models) { models.store.append(Values(count, kZeros)); },
          .writes_rows = true};
}

Operation flush() {
  return {.name = "flush",
          .act = [](Workspace& space) { space.handle->flush(); },
          .flushes = true,
          .calls = 17};
}

Operation clear(bool schema) {
  return {.name = "clear",
          .act = [=](Workspace& space) { space.handle->clear(schema); },
          .expect = [](Models& models) { models.store.values.clear(); },
          .flushes = true,
          .replaces_folder = schema,
          .calls = 22};
}

Operation set_attr(const std::string& name, int64_t value) {
  const std::string json = std::to_string(value);
  return {.name = "set_attr",
          .act = [=](Workspace& space) { space.handle->set_attr(name, json); },
          .expect = [=](Models& models) { models.store.attrs[name] = json; },
          .calls = 5};
}

Operation resize(std::optional<int64_t> capacity) {
  const auto expect = [=](Models& models) {
    models.store.capacity = capacity;
    if (capacity) models.store.drop_before(models.store.head - *capacity);
  };
  return {.name = fmt::format("resize {}", capacity.value_or(-1)),
          .act = [=](Workspace& space) { space.handle->resize(capacity); },
          .expect = expect,
          .flushes = true,
          .replaces_folder = true,
          .calls = 130};
}

Operation add_keys() {
  const auto act = [](Workspace& space) {
    space.handle->add_keys(
        std::vector<Field>{{.kind = Field::Kind::plain_group},
                           {.name = kExtraKey, .dtype = DType::int64, .data = &kExtraValue}});
  };
  return {.name = "add_keys",
          .act = act,
          .expect = [](Models& models) { models.store.has_extra_key = true; },
          .flushes = true,
          .replaces_folder = true,
          .calls = 130};
}

Operation snapshot() {
  const auto act = [](Workspace& space) {
    space.handle->snapshot(space.copy_path, {.overwrite = true});
  };
  return {.name = "snapshot",
          .act = act,
          .expect = [](Models& models) { models.copy = models.store; },
          .writes_copy = true,
          .calls = 140};
}

Operation save() {
  const auto act = [](Workspace& space) {
    core::save(core::to_tree(space.handle->slice({})), space.copy_path);
  };
  const auto expect = [](Models& models) {
    models.copy = {.kind = Model::Kind::save};
    models.copy.append(models.store.values);
  };
  return {.name = "save", .act = act, .expect = expect, .writes_copy = true, .calls = 34};
}

}  // namespace tdstore::testing::op
