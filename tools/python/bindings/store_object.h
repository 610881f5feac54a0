// The Python object that holds a core::Store, and the patterns of its methods.
#pragma once

#include <set>

#include "format/text.h"
#include "tdstore/core/consumer.h"
#include "tdstore/core/sampler.h"
#include "tdstore/core/store.h"
#include "tools/python/bindings/rows.h"

namespace tdstore::python {

class Store {
 public:
  Store(core::Store store, Output output) : store_(std::move(store)), output_(output) {
    open_stores().insert(this);
  }
  Store(const Store&) = delete;
  Store& operator=(const Store&) = delete;
  ~Store() {
    open_stores().erase(this);
    call_engine([&] { const core::Store closing = std::move(store_); });
  }

  Output output() const { return output_; }

  // Runs `work` on the store, and then passes on its warnings.
  template <class Work>
  auto call(const Work& work) {
    if constexpr (std::is_void_v<decltype(work(store_))>) {
      call_engine([&] { work(store_); });
      give_warnings();
    } else {
      auto result = call_engine([&] { return work(store_); });
      give_warnings();
      return result;
    }
  }

  // The caller's rows, read with the store's ragged and value keys in mind.
  Input input(nb::handle data, size_t batch_rank, bool appends_all = false) {
    const auto schema = call_engine([&] { return store_.schema(); });
    return Input(output_, data, batch_rank, schema.get(), appends_all ? &store_ : nullptr);
  }

  // For work that calls back into Python, where an exit may leave a daemon thread for good.
  template <class Work>
  auto call_with_callbacks(const Work& work) {
    const std::shared_ptr<void> counted = callback_users_;
    return call(work);
  }

  // The interpreter does not destroy everything. This runs after it, when no user code can.
  static void close_all() {
    for (Store* store : open_stores()) {
      try {
        // Closing would wait for that thread. Not closing is like a kill, and loses no row.
        if (store->callback_users_.use_count() == 1) store->store_.close();
      } catch (const std::exception& error) {
        fmt::print(stderr, "tdstore: {}\n", error.what());
      }
    }
  }

 private:
  // Guarded by the GIL.
  static std::set<Store*>& open_stores() {
    static auto* const stores = new std::set<Store*>;
    return *stores;
  }

  void give_warnings() const {
    for (const std::string& message : store_.take_warnings()) warn(message);
  }

  core::Store store_;
  Output output_;
  std::shared_ptr<void> callback_users_ = std::make_shared<char>();
};

// The Python object that holds a core::Sampler.
struct Sampler {
  core::Sampler engine;
  Output output;
};

// From the options of a tdstore.SliceSampler.
SliceOptions slices_of(const nb::dict& given);

// The Python object that holds a core::Consumer.
struct Consumer {
  // Closing may wait for another thread, which may need the GIL.
  ~Consumer() {
    call_engine([&] { const core::Consumer closing = std::move(engine); });
  }

  core::Consumer engine;
  Output output;
};

template <class Source>
void give_warnings_of(const Source& source) {
  for (const std::string& message : source.take_warnings()) warn(message);
}

inline std::optional<Seconds> to_seconds(std::optional<double> seconds) {
  return seconds ? std::optional(Seconds(*seconds)) : std::nullopt;
}

inline std::pair<int64_t, int64_t> to_pair(IdRange ids) { return {ids.start, ids.stop}; }

// A method that takes the caller's rows last.
template <class... Args, class Write>
auto writer(size_t batch_rank, Write write) {
  return [batch_rank, write](Store& self, Args... args, nb::handle data) {
    const Input input = self.input(data, batch_rank);
    return self.call([&](core::Store& store) { return write(store, args..., input.fields()); });
  };
}

// A method that takes the keys and `ragged_as` last.
template <class... Args, class Read>
auto reader(Read read, bool as_row = false) {
  return [read, as_row](Store& self, Args... args, nb::handle given_keys, nb::handle form) {
    Keys keys = to_keys(given_keys);
    const RaggedAs ragged_as = to_ragged_as(form);
    return self.output().batch(
        self.call([&](core::Store& store) { return read(store, args..., keys); }), as_row,
        ragged_as);
  };
}

// A method of plain values.
template <class... Args, class Call>
auto method(Call call) {
  return [call](Store& self, Args... args) {
    return self.call([&](core::Store& store) { return std::invoke(call, store, args...); });
  };
}

using core::Fields;
using Engine = core::Store;
inline const auto kAny = nb::arg().none();

// `record_type` is tdstore.Episode.
nb::list episode_records(const std::vector<Episode>& episodes, nb::handle record_type);

// Appends, episodes and priorities.
void bind_appends(nb::class_<Store>& type);
// shift, locate, and reads in the shape of their ids.
void bind_steps(nb::class_<Store>& type);
void bind_frames(nb::class_<Store>& type);
// extend_from, hiding, and changes to the keys.
void bind_edits(nb::class_<Store>& type);
// Late keys, the names of consumers, and the rate limit.
void bind_pipelines(nb::class_<Store>& type);
// From a tdstore.RateLimit or None.
std::optional<RateLimit> to_rate_limit(nb::handle given);

}  // namespace tdstore::python
