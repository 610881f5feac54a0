// core::Consumer and core::Queue. tdstore._consumer and tdstore._queue have checked the types.

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "tools/python/bindings/keys.h"
#include "tools/python/bindings/module.h"
#include "tools/python/bindings/numbers.h"
#include "tools/python/bindings/store_object.h"

namespace tdstore::python {
namespace {

using OptionalSeconds = std::optional<double>;

class Queue {
 public:
  Queue(const QueueOptions& options, Output output)
      : queue_(call_engine([&] { return core::Queue(options); })), output_(output) {
    open_queues().insert(this);
  }
  Queue(const Queue&) = delete;
  Queue& operator=(const Queue&) = delete;
  ~Queue() {
    open_queues().erase(this);
    call_engine([&] { const core::Queue closing = std::move(queue_); });
  }

  template <class Work>
  auto call(const Work& work) {
    give_warnings_of(queue_.store());
    return call_engine([&] { return std::invoke(work, queue_); });
  }

  void put(nb::handle item, OptionalSeconds timeout) {
    if (item.is_none())
      return call([&](core::Queue& queue) { queue.put({}, to_seconds(timeout)); });
    if (!schema_) schema_ = call([](core::Queue& queue) { return queue.store().schema(); });
    const Input input(output_, item, 0, schema_.get());
    call([&](core::Queue& queue) { queue.put(input.fields(), to_seconds(timeout)); });
  }

  nb::object get(OptionalSeconds timeout) {
    output_.prepare();
    std::optional<core::Batch> item =
        call([&](core::Queue& queue) { return queue.get(to_seconds(timeout)); });
    return item ? output_.batch(std::move(*item), true) : nb::none();
  }

  // It runs after the interpreter, as Store::close_all does.
  static void close_all() {
    for (Queue* queue : open_queues()) {
      try {
        queue->queue_.close();
      } catch (const std::exception& error) {
        fmt::print(stderr, "tdstore: {}\n", error.what());
      }
    }
  }

 private:
  // Guarded by the GIL.
  static std::set<Queue*>& open_queues() {
    static auto* const queues = new std::set<Queue*>;
    return *queues;
  }

  core::Queue queue_;
  Output output_;
  std::shared_ptr<const core::Schema> schema_;
};

template <class Call>
auto queue_method(Call call) {
  return [call](Queue& self) { return self.call(call); };
}

ConsumerOptions to_consumer_options(const nb::dict& given) {
  using Name = std::optional<std::string>;
  ConsumerOptions options{.needs = to_keys(given["needs"]),
                          .whole_episodes = nb::cast<bool>(given["whole_episodes"]),
                          .auto_ack = nb::cast<bool>(given["auto_ack"]),
                          .lease = to_seconds(nb::cast<OptionalSeconds>(given["lease"])),
                          .may_skip = nb::cast<std::optional<bool>>(given["may_skip"]),
                          .index_key = nb::cast<Name>(given["index_key"]),
                          .deliveries_key = nb::cast<Name>(given["deliveries_key"])};
  if (!given["keys"].is_none()) options.keys = to_keys(given["keys"]);
  return options;
}

// `ids` gets the rows first, so that the caller can put them back after any exception.
nb::object take(Consumer& self, OptionalSeconds timeout, nb::handle form, nb::list ids) {
  const RaggedAs ragged_as = to_ragged_as(form);
  std::optional<core::Taken> taken =
      call_engine([&] { return self.engine.take({.timeout = to_seconds(timeout)}); });
  if (!taken) return nb::none();
  ids.append(taken->ids);
  give_warnings_of(self.engine);
  return self.output.batch(std::move(taken->batch), false, ragged_as);
}

template <class Call>
auto with_ids(Call call) {
  return [call](Consumer& self, nb::handle given) {
    if (given.is_none()) return call_engine([&] { return (self.engine.*call)({}); });
    const Ids ids(given, "ids");
    return call_engine([&] { return (self.engine.*call)(ids.values); });
  };
}

}  // namespace

void bind_consumers(nb::module_& module) {
  using IdList = std::vector<int64_t>;
  nb::class_<Consumer>(module, "Consumer")
      .def("__init__",
           [](Consumer* self, Store& store, nb::handle given_name, int64_t size,
              const nb::dict& given) {
             to_ragged_as(given["ragged_as"]);
             const std::string name(name_of(given_name));
             const ConsumerOptions options = to_consumer_options(given);
             store.output().prepare();
             new (self) Consumer{store.call([&](Engine& engine) {
                                   return core::Consumer(engine, name, size, options);
                                 }),
                                 store.output()};
           })
      .def("take", take, kAny, kAny, kAny)
      .def("ack", with_ids(&core::Consumer::ack), kAny)
      .def("release", with_ids(&core::Consumer::release), kAny)
      .def("hand_over", [](Consumer& self,
                           const IdList& ids) { call_engine([&] { self.engine.hand_over(ids); }); })
      .def("put_back", [](Consumer& self,
                          const IdList& ids) { call_engine([&] { self.engine.put_back(ids); }); })
      .def("skipped",
           [](Consumer& self) { return call_engine([&] { return self.engine.skipped(); }); })
      .def("close", [](Consumer& self) { call_engine([&] { self.engine.close(); }); });

  nb::class_<Queue>(module, "Queue")
      .def(
          "__init__",
          [](Queue* self, std::optional<int64_t> maxsize, const std::optional<Path>& path,
             nb::handle output) { new (self) Queue({maxsize, path}, Output(output)); },
          kAny, kAny, kAny)
      .def("put", &Queue::put, kAny, kAny)
      .def("get", &Queue::get, kAny)
      .def("qsize", queue_method(&core::Queue::qsize))
      .def("maxsize", queue_method(&core::Queue::maxsize))
      .def("full", queue_method(&core::Queue::full))
      .def("shutdown", queue_method(&core::Queue::shutdown))
      .def("close", queue_method(&core::Queue::close))
      .def("path", queue_method([](core::Queue& queue) { return queue.store().path(); }));
  Py_AtExit(Queue::close_all);
}

}  // namespace tdstore::python
