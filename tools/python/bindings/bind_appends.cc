// The methods of a store that append rows, and those for episodes and priorities.

#include <nanobind/stl/pair.h>

#include <algorithm>

#include "tools/python/bindings/numbers.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {
namespace {

// The engine takes a flat list, in which none means the default. So only here can it be seen that
// the caller gave none, or laid them out unlike the batch.
template <class T>
std::vector<T> per_row(nb::handle given, const char* name, const Input& input, bool is_batch) {
  if (given.is_none()) return {};
  Numbers<T> numbers(given, name);
  if (numbers.values.size() == 1) return std::move(numbers.values);
  std::span<const int64_t> shape = numbers.shape;
  while (shape.back() == 1) shape = shape.first(shape.size() - 1);
  const auto fits = [&](const core::Field& field) {
    return format::starts_with(field.shape, shape);
  };
  const bool is_list = !numbers.values.empty() && shape.back() == std::ssize(numbers.values);
  if (!is_list && !(is_batch && std::ranges::any_of(input.fields(), fits)))
    fail<ArgumentError>("{} has shape {}, which is not that of the rows; give one, or one for each",
                        name, shape_text(numbers.shape));
  return std::move(numbers.values);
}

WriteOptions write_options(nb::handle stream, nb::handle priority, const Input& input,
                           bool is_batch = true) {
  return {per_row<int64_t>(stream, "stream", input, is_batch),
          per_row<double>(priority, "priority", input, is_batch)};
}

void bind_episodes(nb::class_<Store>& type) {
  type.def("end_episode", method<int64_t>(&Engine::end_episode));
  type.def("has_episodes", method<>(&Engine::has_episodes));
  type.def("episodes", [](Store& self, nb::handle record_type) {
    return episode_records(self.call([](Engine& store) { return store.episodes(); }), record_type);
  });
  type.def("take_episodes",
           [](Store& self, int64_t start, int64_t stop, bool from_the_end, nb::handle record_type) {
             IdRange left{start, stop};
             const auto page =
                 self.call([&](Engine& store) { return store.take_episodes(left, from_the_end); });
             return nb::make_tuple(episode_records(page, record_type), left.start, left.stop);
           });
  type.def("episode_count", [](Store& self) {
    return self.call([](Engine& store) { return store.episode_count(); });
  });
  type.def("episode", reader<int64_t>([](Engine& store, int64_t id, const Keys& keys) {
             return store.episode(id, keys);
           }),
           kAny, kAny, kAny);
  type.def("episode_ids", [](Store& self, int64_t id) {
    std::vector<int64_t> ids = self.call([&](Engine& store) { return store.episode_ids(id); });
    const Shape shape{std::ssize(ids)};
    return self.output().array(DType::int64, shape, std::move(ids));
  });
}

void bind_priorities(nb::class_<Store>& type) {
  type.def(
      "update_priority",
      [](Store& self, nb::handle given_ids, nb::handle given) {
        const Ids ids(given_ids, "ids");
        const Numbers<double> priority(given, "priority");
        core::check_priority_shape(ids.shape, priority.shape);
        self.call([&](Engine& store) { store.update_priority(ids.values, priority.values); });
      },
      kAny, kAny);
  type.def(
      "priorities",
      [](Store& self, nb::handle given_ids) {
        if (given_ids.is_none()) {
          std::vector<float> all = self.call([](Engine& store) { return store.priorities(); });
          const Shape shape{std::ssize(all)};
          return self.output().array(DType::float32, shape, std::move(all));
        }
        const Ids ids(given_ids, "ids");
        return self.output().array(DType::float32, ids.shape, self.call([&](Engine& store) {
          return store.priorities(ids.values);
        }));
      },
      kAny);
  type.def("max_priority", method<>(&Engine::max_priority));
  type.def("raise_max_priority", method<double>(&Engine::raise_max_priority));
}

}  // namespace

// Filling the slots here takes a third of the time that a frozen dataclass's __init__ does.
nb::list episode_records(const std::vector<Episode>& episodes, nb::handle record_type) {
  std::array<nb::object, 3> causes;
  for (const EndedBy cause : {EndedBy::flag, EndedBy::call, EndedBy::writer})
    causes[static_cast<size_t>(cause)] = nb::str(tdstore::detail::ended_by_name(cause));
  const nb::tuple names(record_type.attr("__slots__"));
  nb::list records;
  for (const Episode& episode : episodes) {
    const nb::tuple values = nb::make_tuple(
        episode.id, episode.length, episode.complete, episode.ended, episode.first_step,
        episode.first_id, episode.last_id,
        episode.ended_by ? causes[static_cast<size_t>(*episode.ended_by)] : nb::none(),
        episode.hidden_rows);
    const nb::object record =
        nb::steal(PyType_GenericAlloc(reinterpret_cast<PyTypeObject*>(record_type.ptr()), 0));
    if (!record.is_valid()) throw nb::python_error();
    for (size_t i = 0; i < values.size(); ++i) {
      if (PyObject_GenericSetAttr(record.ptr(), names[i].ptr(), values[i].ptr()) != 0)
        throw nb::python_error();
    }
    records.append(record);
  }
  return records;
}

void bind_appends(nb::class_<Store>& type) {
  type.def(
      "add",
      [](Store& self, nb::handle row, nb::handle stream, nb::handle priority) {
        const Input input = self.input(row, 0);
        const WriteOptions options = write_options(stream, priority, input, false);
        return self.call([&](Engine& store) { return store.add(input.fields(), options); });
      },
      kAny, kAny, kAny);
  type.def(
      "extend",
      [](Store& self, nb::handle batch, nb::handle stream, nb::handle priority) {
        const Input input = self.input(batch, 1, true);
        const WriteOptions options = write_options(stream, priority, input);
        return to_pair(
            self.call([&](Engine& store) { return store.extend(input.fields(), options); }));
      },
      kAny, kAny, kAny);
  type.def(
      "extend_streams",
      [](Store& self, nb::handle batch, nb::handle valid, nb::handle stream, nb::handle priority) {
        std::optional<Dense> mask = valid.is_none() ? std::nullopt : as_dense(valid);
        if (!mask && !valid.is_none()) mask = convert_numbers(valid, "valid", DType::boolean);
        core::Field field;
        if (mask) field = {.dtype = mask->dtype, .shape = mask->shape, .data = mask->data};
        const Input input = self.input(batch, 1);
        input.warn_of_lone_tuples();
        const WriteOptions options = write_options(stream, priority, input);
        return to_pair(self.call([&](Engine& store) {
          return store.extend_streams(input.fields(), mask ? &field : nullptr, options);
        }));
      },
      kAny, kAny, kAny, kAny);
  type.def(
      "add_episode",
      [](Store& self, nb::handle batch, nb::handle given, bool complete) {
        const Input input = self.input(batch, 1, true);
        const std::vector<double> priority = per_row<double>(given, "priority", input, true);
        return self.call(
            [&](Engine& store) { return store.add_episode(input.fields(), priority, complete); });
      },
      kAny, kAny, kAny);
  bind_episodes(type);
  bind_priorities(type);
}

}  // namespace tdstore::python
