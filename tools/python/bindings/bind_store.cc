// core::Store, with plain tuples for its results. tdstore._store gives them their public form.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "format/text.h"
#include "tdstore/core/store.h"
#include "tools/python/bindings/module.h"
#include "tools/python/bindings/numbers.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {
namespace {

using OptionalInt = std::optional<int64_t>;
using SliceTuple = std::tuple<OptionalInt, OptionalInt, int64_t>;

struct Lock {
  core::Store::Lock held;
};

Slice to_slice(const SliceTuple& slice) { return std::make_from_tuple<Slice>(slice); }

Progress to_progress(nb::handle callback) {
  if (callback.is_none()) return {};
  return [callback](int64_t done, int64_t total) { with_gil([&] { callback(done, total); }); };
}

Encodings to_encodings(nb::handle given) {
  Encodings encodings{.ragged = to_keys(given.attr("ragged")),
                      .compress = to_keys(given.attr("compress"))};
  for (const nb::handle pair : given.attr("dedup")) {
    const Keys keys = to_keys(pair);
    encodings.dedup.push_back({keys[0], keys.size() > 1 ? std::optional(keys[1]) : std::nullopt});
  }
  for (const auto& [names, frames] : nb::cast<nb::dict>(given.attr("frame_stack")))
    encodings.frame_stack[to_keys(nb::make_tuple(names)).front()] = nb::cast<int64_t>(frames);
  for (const auto& [names, quality] : nb::cast<nb::dict>(given.attr("jpeg")))
    encodings.jpeg[to_keys(nb::make_tuple(names)).front()] = nb::cast<int>(quality);
  return encodings;
}

}  // namespace

StoreOptions to_options(nb::handle given) {
  StoreOptions options{
      .capacity = nb::cast<OptionalInt>(given.attr("capacity")),
      .exclude = to_keys(given.attr("exclude")),
      .timeout = Seconds(nb::cast<double>(given.attr("timeout"))),
      .lock_timeout = Seconds(nb::cast<double>(given.attr("lock_timeout"))),
      .flush_interval = to_seconds(nb::cast<std::optional<double>>(given.attr("flush_interval"))),
      .seed = nb::cast<std::optional<uint64_t>>(given.attr("seed"))};
  if (const nb::object keys = given.attr("end_keys"); !keys.is_none())
    options.end_keys = to_keys(keys);
  if (const nb::object key = given.attr("episode_key"); !key.is_none())
    options.episode_key = to_keys(nb::make_tuple(key)).front();
  options.encodings = to_encodings(given.attr("encodings"));
  options.scratch = to_keys(given.attr("scratch"));
  for (const nb::handle name : given.attr("consumers"))
    options.consumers.emplace_back(name_of(name));
  options.rate_limit = to_rate_limit(given.attr("rate_limit"));
  options.write_timeout = to_seconds(nb::cast<std::optional<double>>(given.attr("write_timeout")));
  for (const auto& [names, name] : nb::cast<nb::dict>(given.attr("dtypes"))) {
    const Key key = to_keys(nb::make_tuple(names)).front();
    const std::optional<DType> dtype = parse_dtype(name_of(name));
    if (!dtype)
      fail<SchemaError>("{} cannot be stored as {}", quote_key(key), quote(name_of(name)));
    options.dtypes[key] = *dtype;
  }
  return options;
}

namespace {

template <class Open>
Store* open_with(nb::handle given_options, const Open& open) {
  const StoreOptions options = to_options(given_options);
  const nb::object example = given_options.attr("example");
  const Output output(given_options.attr("output"));
  std::optional<Input> input;
  if (!example.is_none()) input.emplace(output, example);
  auto store = std::make_unique<Store>(
      call_engine([&] { return open(options, input ? input->fields() : core::Fields()); }), output);
  store->call([](core::Store& /*store*/) {});
  return store.release();
}

nb::tuple to_tuple(const RowReport& report) {
  nb::list dropped;
  for (const IdRange& ids : report.dropped) dropped.append(to_pair(ids));
  return nb::make_tuple(report.rows, dropped, report.lost_fills);
}

nb::tuple to_tuple(const VerifyReport& report) {
  nb::list problems;
  for (const Problem& problem : report.problems) {
    problems.append(nb::make_tuple(to_message(problem.message), problem.key.value_or(Key()).names,
                                   to_pair(problem.ids)));
  }
  return nb::make_tuple(report.rows_checked, report.rows_unflushed, problems);
}

nb::object describe_schema(Store& self) {
  const auto schema = self.call([](core::Store& store) { return store.schema(); });
  if (!schema) return nb::none();
  nb::list leaves;
  for (size_t i = 0; i < schema->size(); ++i) {
    const core::Entry& entry = (*schema)[i];
    if (!entry.is_group)
      leaves.append(nb::make_tuple(
          core::key_of(*schema, i).names,
          entry.kind == core::Entry::Kind::value ? "" : dtype_name(entry.dtype).data(), entry.shape,
          entry.kind == core::Entry::Kind::ragged ? entry.rank : 0));
  }
  return leaves;
}

void bind_writes(nb::class_<Store>& type) {
  type.def("allocate", method<int64_t>([](Engine& store, int64_t rows) {
             return to_pair(store.allocate(rows));
           }));
  type.def(
      "update",
      [](Store& self, nb::handle given_ids, nb::handle data) {
        const Ids ids(given_ids, "ids");
        const Input input = self.input(data, 1);
        self.output().prepare();
        Shape shape;
        const std::vector<bool> is_live = self.call([&](Engine& store) {
          const core::FlatUpdate update(ids.given(), input.fields(), store.schema());
          shape = update.shape();
          return store.update(update.ids(), update.fields());
        });
        return self.output().array(DType::boolean, shape,
                                   std::vector<uint8_t>(is_live.begin(), is_live.end()));
      },
      kAny, kAny);
  type.def("assign_row",
           writer<int64_t>(
               0, [](Engine& store, int64_t position, Fields row) { store.assign(position, row); }),
           kAny, kAny);
  type.def("assign",
           writer<SliceTuple>(1, [](Engine& store, const SliceTuple& slice,
                                    Fields batch) { store.assign(to_slice(slice), batch); }),
           kAny, kAny);
  type.def("add_keys", writer<>(0, [](Engine& store, Fields example) { store.add_keys(example); }),
           kAny);
  type.def("lock", method<std::optional<double>>([](Engine& store, std::optional<double> timeout) {
             return Lock{store.lock(to_seconds(timeout))};
           }),
           kAny);
  type.def("set_attr", method<std::string, std::optional<std::string>>(&Engine::set_attr), kAny,
           kAny);
  type.def("flush", method<>(&Engine::flush));
  type.def("close", method<>(&Engine::close));
  type.def("clear", method<bool>(&Engine::clear));
  type.def("resize", method<OptionalInt>(&Engine::resize), kAny);
}

nb::object take_rows(Store& self, nb::handle given, nb::handle given_keys, nb::handle form) {
  const RaggedAs ragged_as = to_ragged_as(form);
  const Ids positions(given, "positions");
  const Keys keys = to_keys(given_keys);
  core::Batch batch = self.call([&](Engine& store) {
    const auto batch_size_of_row = [&] { return core::row_batch_size(store.schema()); };
    return store.take(core::one_id_per_row(positions.given(), "positions", batch_size_of_row),
                      keys);
  });
  return self.output().batch(std::move(batch), false, ragged_as);
}

void bind_reads(nb::class_<Store>& type) {
  using IndexKey = std::optional<std::string>;
  type.def("sample",
           reader<int64_t, IndexKey, std::optional<double>>(
               [](Engine& store, int64_t rows, const IndexKey& index_key,
                  std::optional<double> timeout, Keys& keys) {
                 return store.sample(rows, {std::move(keys), index_key, to_seconds(timeout)});
               }),
           kAny, kAny, kAny, kAny, kAny);
  type.def("row",
           reader<int64_t>([](Engine& store, int64_t position,
                              const Keys& keys) { return store.take({&position, 1}, keys); },
                           true),
           kAny, kAny, kAny);
  type.def("row_by_id",
           reader<int64_t>([](Engine& store, int64_t id,
                              const Keys& keys) { return store.get({&id, 1}, keys); },
                           true),
           kAny, kAny, kAny);
  type.def("slice",
           reader<SliceTuple>([](Engine& store, const SliceTuple& slice, const Keys& keys) {
             return store.slice(to_slice(slice), keys);
           }),
           kAny, kAny, kAny);
  type.def("view", reader<SliceTuple>([](Engine& store, const SliceTuple& slice, const Keys& keys) {
             return store.view(to_slice(slice), keys);
           }),
           kAny, kAny, kAny);
  type.def("take", take_rows, kAny, kAny, kAny);
  type.def(
      "segments",
      [](Store& self, nb::handle given_keys) {
        const Keys keys = to_keys(given_keys);
        nb::list result;
        for (core::Batch& batch : self.call([&](Engine& store) { return store.segments(keys); }))
          result.append(self.output().batch(std::move(batch)));
        return result;
      },
      kAny);
  type.def(
      "wait",
      method<int64_t, int64_t, std::optional<double>>(
          [](Engine& store, int64_t min_len, int64_t write_count, std::optional<double> timeout) {
            return store.wait({min_len, write_count, to_seconds(timeout)});
          }),
      kAny, kAny, kAny);
  type.def("ids", method<>([](Engine& store) { return to_pair(store.ids()); }));
  type.def("capacity", method<>(&Engine::capacity));
  type.def("update_count", method<>(&Engine::update_count));
  type.def("generation", method<>(&Engine::generation));
  type.def("path", method<>(&Engine::path));
  type.def("writable", method<>(&Engine::writable));
  type.def("closed", method<>(&Engine::closed));
  type.def("attrs", method<>(&Engine::attrs));
  type.def("output", [](const Store& self) { return self.output().name(); });
  type.def("schema", describe_schema);
  type.def("usage", [](Store& self) {
    nb::list keys;
    for (const Usage& usage : self.call([](Engine& store) { return store.usage(); }))
      keys.append(nb::make_tuple(usage.key.names, usage.stored_bytes, usage.logical_bytes,
                                 usage.is_estimate));
    return keys;
  });
}

void bind_maintenance(nb::module_& module, nb::class_<Store>& type) {
  type.def(
      "snapshot",
      [](Store& self, const Path& destination, bool overwrite, nb::handle progress) {
        const CopyOptions options{overwrite, to_progress(progress)};
        return to_tuple(self.call_with_callbacks(
            [&](Engine& store) { return store.snapshot(destination, options); }));
      },
      kAny, kAny, kAny);
  type.def(
      "verify",
      [](Store& self, nb::handle callback) {
        const Progress progress = to_progress(callback);
        return to_tuple(
            self.call_with_callbacks([&](Engine& store) { return store.verify(progress); }));
      },
      kAny);
  type.def("recovery", [](Store& self) -> nb::object {
    const std::optional<RowReport> report =
        self.call([](Engine& store) { return store.recovery(); });
    return report ? nb::object(to_tuple(*report)) : nb::none();
  });
  module.def(
      "verify",
      [](const Path& path, nb::handle callback) {
        const Progress progress = to_progress(callback);
        return to_tuple(call_engine([&] { return core::verify(path, progress); }));
      },
      kAny, kAny);
  module.def(
      "recover",
      [](const Path& path, const Path& destination, bool overwrite, nb::handle progress) {
        const CopyOptions options{overwrite, to_progress(progress)};
        return to_tuple(call_engine([&] { return core::recover(path, destination, options); }));
      },
      kAny, kAny, kAny, kAny);
}

}  // namespace

void bind_store(nb::module_& module) {
  nb::enum_<Mode>(module, "Mode")
      .value("read", Mode::read)
      .value("read_write", Mode::read_write)
      .value("append", Mode::append)
      .value("create", Mode::create)
      .value("replace", Mode::replace);
  nb::class_<Lock>(module, "Lock").def("release", [](Lock& lock) { lock.held.reset(); });
  nb::class_<Store> type(module, "Store");
  bind_appends(type);
  bind_steps(type);
  bind_frames(type);
  bind_edits(type);
  bind_pipelines(type);
  bind_writes(type);
  bind_reads(type);
  bind_maintenance(module, type);
  module.def(
      "open",
      [](const Path& path, Mode mode, nb::handle options) {
        return open_with(options, [&](const StoreOptions& parsed, Fields example) {
          return Engine::open(path, mode, parsed, example);
        });
      },
      nb::rv_policy::take_ownership);
  module.def(
      "temporary",
      [](const std::optional<Path>& parent, nb::handle options) {
        return open_with(options, [&](const StoreOptions& parsed, Fields example) {
          return Engine::temporary(parsed, example, parent.value_or(Path()));
        });
      },
      kAny, kAny, nb::rv_policy::take_ownership);
  Py_AtExit(Store::close_all);
}

}  // namespace tdstore::python
