// What only tdstore.ray needs: batches in a form that Ray can carry, and the engine's rules for
// joining them.
//
// A tdstore._forms.Packed has a tuple for each entry of the schema, and the bytes of the columns in
// their order. A column of pieces has two buffers: its data, and the pieces' sizes.

#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "format/encoded.h"
#include "format/shape.h"
#include "store/memory/buffer_pool.h"
#include "store/priorities/priorities.h"
#include "store/rows/reshuffle.h"
#include "store/shards/round.h"
#include "tools/python/bindings/module.h"
#include "tools/python/bindings/numbers.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {
namespace {

// The members of a JpegFrame, and of an Entry.
using JpegTuple = std::tuple<int32_t, int32_t, int32_t, int32_t, bool>;
using FramesTuple = std::pair<int64_t, std::optional<JpegTuple>>;  // their count; zstd unless JPEG
using EntryTuple =
    std::tuple<std::string, int32_t, bool, int, Shape, int, int32_t, std::optional<FramesTuple>>;

EntryTuple to_entry_tuple(const core::Batch& batch, size_t index) {
  const core::Entry& entry = (*batch.schema)[index];
  std::optional<FramesTuple> frames;
  if (!entry.is_variable() && has_pieces(batch, index)) {
    frames.emplace(entry.frames, std::nullopt);
    if (const auto& jpeg = entry.jpeg)
      frames->second = {jpeg->quality, jpeg->height, jpeg->width, jpeg->channels,
                        jpeg->channels_first};
  }
  return {entry.name,     entry.parent,
          entry.is_group, static_cast<int>(entry.dtype),
          entry.shape,    static_cast<int>(entry.kind),
          entry.rank,     frames};
}

// The batch borrows the buffers of `packed`.
core::Batch from_packed(nb::handle packed) {
  const auto schema = std::make_shared<core::Schema>();
  core::Batch batch{.schema = schema, .rows = nb::cast<int64_t>(packed[1]), .columns = {}};
  const nb::object buffers = packed[2];
  size_t next = 0;
  const auto borrow = [&] {
    const void* data = as_dense(buffers[next++]).value().data;
    return core::Bytes(core::Bytes(), static_cast<std::byte*>(const_cast<void*>(data)));
  };
  for (auto& [name, parent, is_group, dtype, shape, kind, rank, frames] :
       nb::cast<std::vector<EntryTuple>>(packed[0])) {
    core::Entry& entry = schema->emplace_back(
        core::Entry{std::move(name), parent, is_group, static_cast<DType>(dtype), std::move(shape),
                    static_cast<core::Entry::Kind>(kind), rank});
    if (frames) {
      entry.frames = frames->first;
      entry.compress = !frames->second;
      if (frames->second) entry.jpeg = std::make_from_tuple<core::JpegFrame>(*frames->second);
    }
    batch.columns.push_back(is_group ? nullptr : borrow());
    batch.sizes.push_back(entry.is_encoded() ? borrow() : nullptr);
  }
  return batch;
}

// As a Group of tdstore._forms, which keeps the batch sizes and tells text from ragged arrays.
nb::object to_forms(const core::Batch& batch, bool as_row) {
  const Library& library = Library::get();
  const auto array = [&](DType dtype, const Shape& shape, const core::Bytes& data) {
    return Output::numpy()
        .array(is_numpys_own(dtype) ? dtype : unsigned_of_size(dtype), shape, data)
        .attr("view")(library.dtypes.call("plain_dtype", dtype_name(dtype).data()));
  };
  std::vector<nb::object> values;
  for (size_t i = 0; i < batch.schema->size(); ++i) {
    const core::Entry& entry = (*batch.schema)[i];
    const Shape shape = as_row ? entry.shape : format::with_rows(batch.rows, entry.shape);
    const nb::tuple sizes(nb::cast(shape));
    if (entry.is_group) {
      values.push_back(library.forms.call("Group", nb::dict(), sizes));
    } else if (!entry.is_variable()) {
      values.push_back(array(entry.dtype, shape, batch.columns[i]));
    } else {
      const auto [data_bytes, size_bytes] = column_bytes(batch, i);
      const bool is_values = entry.kind == core::Entry::Kind::value;
      const nb::object data =
          array(entry.dtype, {data_bytes / dtype_size(entry.dtype)}, batch.columns[i]);
      values.push_back(library.forms.call(
          "Pieces", library.forms.call("Dense", data), sizes,
          array(DType::int64, {size_bytes / 8 / entry.rank, entry.rank}, batch.sizes[i]), is_values,
          !is_values));
    }
    if (i > 0) values[entry.parent].attr("entries")[nb::cast(entry.name)] = values.back();
  }
  return values.front();
}

// One row of zeros and empty pieces, which gives another store the keys of `packed`.
nb::object blank_row(nb::handle packed) {
  core::Batch batch = from_packed(packed);
  batch.rows = 1;
  const auto zeros = [](int64_t bytes) {
    core::Bytes made = core::allocate_bytes(bytes);
    std::fill_n(made.get(), bytes, std::byte{0});
    return made;
  };
  for (size_t i = 0; i < batch.columns.size(); ++i) {
    const core::Entry& entry = (*batch.schema)[i];
    if (entry.is_group) continue;
    if (entry.is_variable())
      batch.sizes[i] = zeros(entry.rank * format::byte_size(DType::int64, entry.shape));
    batch.columns[i] = zeros(column_bytes(batch, i).first);
  }
  return to_forms(batch, true);
}

struct JoinedObject {
  nb::object owners;  // of the shares' memory
  core::Joined engine;

  core::Batch take(int64_t start, int64_t stop, double beta = 1) const {
    return call_engine([&] { return engine.take({start, stop}, beta); });
  }
};

// From a sampler's options, or none.
core::JoinOptions to_join_options(const nb::dict& given) {
  const auto key = [&](const char* name) {
    return nb::cast<std::optional<std::string>>(given.get(name, nb::none()));
  };
  core::JoinOptions options{key("index_key"), key("weight_key"), key("mask_key")};
  if (given.contains("length")) options.slices = slices_of(given);
  if (options.slices && options.slices->by != SliceBy::priority) options.weight_key.reset();
  return options;
}

// Each part has its places, its Packed, and its shard's number.
JoinedObject join_parts(nb::handle given_parts, const nb::dict& options) {
  const nb::tuple parts(given_parts);
  std::vector<core::Share> shares;
  for (const nb::handle part : parts) {
    shares.push_back({from_packed(part[1]), Ids(part[0], "places").values,
                      nb::cast<int64_t>(part[2]) << core::kShardIdBits});
  }
  return {parts, core::Joined(std::move(shares), to_join_options(options))};
}

// A pool travels as its total mass, its smallest, the shard's largest priority, and any Packed.
nb::tuple pool_of(Store& store, Sampler& sampler, int64_t count, uint64_t seed) {
  core::Pool pool = store.call(
      [&](Engine& engine) { return core::draw_pool(engine, sampler.engine, count, seed); });
  return nb::make_tuple(pool.mass.total, pool.mass.smallest, pool.max_priority,
                        pool.batch ? to_packed(std::move(*pool.batch)) : nb::none());
}

struct DealerObject {
  std::shared_ptr<core::Dealer> engine;
};

struct RoundObject {
  nb::list owners;  // of the pools' memory
  core::Round engine;
};

// By shard: the count and seed of each pool, and a guess at the bytes of all.
nb::dict requests_of(const RoundObject& self) {
  nb::dict found;
  for (const auto& [shard, requests] : self.engine.requests()) {
    nb::list pools;
    int64_t bytes = 0;
    for (const core::Round::Request& request : requests) {
      pools.append(nb::make_tuple(request.count, request.seed));
      bytes += request.bytes;
    }
    found[nb::cast(shard)] = nb::make_tuple(pools, bytes);
  }
  return found;
}

void receive_pools(RoundObject& self, const nb::dict& given) {
  std::map<int32_t, std::vector<core::Pool>> answers;
  for (const auto& [shard, pools] : given) {
    for (const nb::handle pool : pools) {
      self.owners.append(pool);
      const nb::object packed = pool[3];
      answers[nb::cast<int32_t>(shard)].push_back(
          {{nb::cast<double>(pool[0]), nb::cast<double>(pool[1])},
           nb::cast<double>(pool[2]),
           packed.is_none() ? std::nullopt : std::optional(from_packed(packed))});
    }
  }
  self.engine.receive(std::move(answers));
}

void bind_rounds(nb::module_& module) {
  module.def("draw_pool", pool_of);
  nb::class_<DealerObject>(module, "Dealer")
      .def("__init__",
           [](DealerObject* self, const nb::bytes& path, int32_t shards, const nb::dict& options) {
             new (self) DealerObject{std::make_shared<core::Dealer>(
                 std::string(path.c_str(), path.size()), shards, to_join_options(options))};
           })
      .def("item_bytes",
           [](const DealerObject& self) { return self.engine->groups.back().item_bytes; })
      .def("round", [](const DealerObject& self, uint64_t seed, int64_t batches, int64_t size) {
        return RoundObject{{}, {self.engine, core::Draws(seed, 0), batches, size}};
      });
  nb::class_<RoundObject>(module, "Round")
      .def("requests", requests_of)
      .def("receive", receive_pools)
      .def("join",
           [](const RoundObject& self) { return JoinedObject{self.owners, self.engine.join()}; })
      .def("max_priority_to_spread",
           [](const RoundObject& self) { return self.engine.max_priority_to_spread(); });
}

void bind_joined(nb::module_& module) {
  nb::class_<JoinedObject> type(module, "Joined");
  module.def("join", join_parts);
  type.def(
      "take",
      [](const JoinedObject& self, int64_t start, int64_t stop, double beta, nb::handle form,
         nb::handle output) {
        return Output(output).batch(self.take(start, stop, beta), false, to_ragged_as(form));
      },
      kAny, kAny, kAny, kAny, kAny);
  type.def(
      "in_shape",
      [](const JoinedObject& self, const Shape& shape, nb::handle form, nb::handle output) {
        core::Batch batch = self.take(0, self.engine.size());
        if (shape.size() > 1) {
          batch.rows = shape.front();
          batch.schema = core::with_leading_shape(*batch.schema, std::span(shape).subspan(1));
        }
        return Output(output).batch(std::move(batch), shape.empty(), to_ragged_as(form));
      },
      kAny, kAny, kAny);
  type.def("for_store", [](const JoinedObject& self, int64_t start, int64_t stop) {
    return to_forms(self.take(start, stop), false);
  });
}

// The positions of the ids that gave an item, and the items.
nb::tuple read_for_epoch(Sampler& sampler, nb::handle given_ids, uint64_t seed) {
  const Ids ids(given_ids, "ids");
  std::vector<int64_t> kept;
  core::Batch batch =
      call_engine([&] { return sampler.engine.read_encoded(ids.values, seed, kept); });
  const Shape shape{std::ssize(kept)};
  return nb::make_tuple(Output::numpy().array(DType::int64, shape, std::move(kept)),
                        to_packed(std::move(batch)));
}

nb::object get_packed(Store& store, nb::handle given_ids, nb::handle given_keys, bool decodes) {
  const Ids ids(given_ids, "ids");
  const Keys keys = to_keys(given_keys);
  return to_packed(store.call([&](Engine& engine) {
    return decodes ? core::get_encoded(engine, ids.values, keys)
                   : engine.get(ids.values, keys, core::Decode::all_but_jpeg);
  }));
}

nb::object episode_packed(Store& store, int64_t id, nb::handle given_keys) {
  const Keys keys = to_keys(given_keys);
  return to_packed(store.call([&](Engine& engine) { return episode_encoded(engine, id, keys); }));
}

nb::object one_id_per_row(nb::handle given, nb::handle batch_size_of_row) {
  std::vector<int64_t> ids = core::one_id_per_row(Ids(given, "ids").given(), "ids", [&] {
    return nb::cast<Shape>(run_python([&] { return batch_size_of_row(); }));
  });
  const Shape shape{std::ssize(ids)};
  return Output::numpy().array(DType::int64, shape, std::move(ids));
}

// A shard would check these too, but its answer would come late, and only for its own rows.
nb::object checked_priorities(nb::handle given_ids, nb::handle given) {
  const Ids ids(given_ids, "ids");
  const Numbers<double> priority(given, "priority");
  core::check_priority_shape(ids.shape, priority.shape);
  std::vector<float> values;
  if (!ids.values.empty()) values = core::checked_priorities(priority.values, ids.values);
  const Shape shape{std::ssize(values)};
  return Output::numpy().array(DType::float32, shape, std::move(values));
}

}  // namespace

nb::object to_packed(core::Batch batch) {
  nb::list entries;
  nb::list buffers;
  for (size_t i = 0; i < batch.schema->size(); ++i) {
    const core::Entry& entry = (*batch.schema)[i];
    entries.append(to_entry_tuple(batch, i));
    if (entry.is_group) continue;
    const auto [data_bytes, size_bytes] = column_bytes(batch, i);
    buffers.append(
        Output::numpy().array(DType::uint8, Shape{data_bytes}, std::move(batch.columns[i])));
    if (has_pieces(batch, i)) {
      buffers.append(
          Output::numpy().array(DType::uint8, Shape{size_bytes}, std::move(batch.sizes[i])));
    }
  }
  return Library::get().forms.call("Packed", entries, batch.rows, buffers);
}

void bind_shards(nb::module_& module) {
  module.attr("shard_id_bits") = core::kShardIdBits;
  bind_joined(module);
  bind_rounds(module);
  module.def("blank_row", blank_row);
  module.def("get_packed", get_packed, kAny, kAny, kAny, kAny);
  module.def("episode_packed", episode_packed, kAny, kAny, kAny);
  module.def("read_for_epoch", read_for_epoch);
  module.def("one_id_per_row", one_id_per_row, kAny, kAny);
  module.def("checked_priorities", checked_priorities, kAny, kAny);
  module.def("claim", method<>(&Engine::claim));
  module.def("claimed_ids", [](Store& self) {
    return to_pair(self.call([](Engine& store) { return store.claimed_ids(); }));
  });
}

}  // namespace tdstore::python
