#include "tests/model/operations.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace tdstore::testing::op {
namespace {

using core::Field;

// Rows of the keys that add_keys() adds.
class AddedRows {
 public:
  // Without a count, it is one row with no leading dimension.
  explicit AddedRows(std::optional<int64_t> count = {})
      : shape_(count ? Shape{*count} : Shape()),
        extras_(count.value_or(1), kExtraValue),
        sizes_(extras_.size(), kRemark.size()) {
    for (size_t i = 0; i < extras_.size(); ++i) remarks_ += kRemark;
  }

  std::vector<Field> join(std::vector<Field> fields, Added place) const {
    if (place == Added::nowhere) return fields;
    const auto group = static_cast<int32_t>(fields.size());
    const auto parent = static_cast<int32_t>(
        place == Added::at_root ? 0
                                : std::ranges::find(fields, "next", &Field::name) - fields.begin());
    fields.push_back({kAddedGroup, parent, Field::Kind::plain_group});
    fields.push_back({kExtraKey, group, Field::Kind::tensor, DType::int64, shape_, extras_.data()});
    fields.push_back({kRemarkKey, group, Field::Kind::values, DType::uint8, shape_, remarks_.data(),
                      "", sizes_.data(), 1});
    return fields;
  }
  // Without the text, which cannot be updated.
  std::vector<Field> join_update(std::vector<Field> fields, Added place) const {
    fields = join(std::move(fields), place);
    if (place != Added::nowhere) fields.pop_back();
    return fields;
  }

 private:
  Shape shape_;
  Values extras_;
  Values sizes_;
  std::string remarks_;
};

Key key_of_group(Added place) {
  return place == Added::at_root ? Key(kAddedGroup) : Key{"next", kAddedGroup};
}

Operation edit_keys(std::string name, std::function<void(Workspace&)> act, Added result) {
  return {.name = std::move(name),
          .act = std::move(act),
          .expect = [=](Models& models) { models.store.added = result; },
          .flushes = true,
          .replaces_folder = true,
          .calls = 130};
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
    space.handle->add(AddedRows().join(rows.row(), added_keys_of(*space.handle)));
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
    space.handle->extend(AddedRows(count).join(rows.batch(), added_keys_of(*space.handle)));
  };
  return {.name = fmt::format("append {}", count),
          .act = act,
          .expect = [=](Models& models) { models.store.append(values); },
          .writes_rows = true};
}

Operation update(const Values& ids, int64_t first) {
  const Values values = count_from(first, std::ssize(ids));
  const auto act = [=](Workspace& space) {
    const TestRows rows(values, space.wide_bytes);
    // Its one number serves every row.
    const std::vector<bool> was_live = space.handle->update(
        ids, AddedRows().join_update(rows.batch_update(), added_keys_of(*space.handle)));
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
    const TestRows rows({first}, space.wide_bytes);
    space.handle->assign(position,
                         AddedRows().join_update(rows.row_update(), added_keys_of(*space.handle)));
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

Operation hide(const Values& ids, bool is_hidden) {
  const auto act = [=](Workspace& space) {
    is_hidden ? space.handle->hide({.ids = ids}) : space.handle->unhide({.ids = ids});
  };
  const auto partly = [=](const Model& before) {
    std::vector<Model> models{before};
    for (const int64_t id : ids) models.emplace_back(models.back()).set_hidden({id}, is_hidden);
    return models;
  };
  return {.name = fmt::format("{} {}", is_hidden ? "hide" : "unhide", ids),
          .act = act,
          .expect = [=](Models& models) { models.store.set_hidden(ids, is_hidden); },
          .partly = partly,
          .calls = 24};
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
          .expect = [](Models& models) { models.store.drop_before(models.store.head); },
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
    space.handle->add_keys(AddedRows().join({{.kind = Field::Kind::plain_group}}, Added::at_root));
  };
  return edit_keys("add_keys", act, Added::at_root);
}

Operation drop_key(Added place) {
  const auto act = [=](Workspace& space) { space.handle->drop_key(key_of_group(place)); };
  return edit_keys("drop_key", act, Added::nowhere);
}

Operation rename_key(Added from) {
  const Added to = from == Added::at_root ? Added::under_next : Added::at_root;
  const auto act = [=](Workspace& space) {
    space.handle->rename_key(key_of_group(from), key_of_group(to));
  };
  return edit_keys("rename_key", act, to);
}

Operation extend_from(const Values& ids) {
  const auto expect = [=](Models& models) {
    Values values;
    for (const int64_t id : ids) {
      if (!models.store.hidden.contains(id)) values.push_back(models.store.at(id));
    }
    models.store.append(values);
  };
  return {.name = fmt::format("extend_from {}", ids),
          .act = [=](Workspace& space) { space.handle->extend_from(*space.handle, ids); },
          .expect = expect,
          .writes_rows = true};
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
