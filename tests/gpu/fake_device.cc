#include "tests/gpu/fake_device.h"

#include <ATen/EmptyTensor.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <ATen/native/CPUFallback.h>
#include <ATen/ops/_reshape_alias_native.h>
#include <ATen/ops/_to_copy_native.h>
#include <ATen/ops/as_strided_native.h>
#include <ATen/ops/copy_native.h>
#include <ATen/ops/empty_like_native.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/values_native.h>
#include <ATen/ops/view_native.h>
#include <c10/core/DeviceGuard.h>
#include <c10/core/InferenceMode.h>
#include <torch/library.h>

#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <thread>

namespace {

constexpr auto kFake = c10::DeviceType::PrivateUse1;
constexpr c10::DeviceIndex kDevices = 2;
constexpr int kSpoiled = 0x7F;

struct Queue {
  std::deque<std::function<void()>> work;
  int64_t done = 0;
};

// A point in a stream's work.
struct Mark {
  static Mark end_of(Queue& queue) { return {&queue, queue.done + std::ssize(queue.work)}; }
  bool is_reached() const { return queue->done >= position; }
  void reach() const {
    const c10::InferenceMode any_tensor_may_be_written;
    while (!is_reached()) {
      queue->work.front()();
      queue->work.pop_front();
      ++queue->done;
    }
  }

  Queue* queue;
  int64_t position;
};

// Never returned to the system, so that a late copy reads rubbish instead of crashing.
struct Block {
  std::vector<std::byte> bytes;
  Queue* owner = nullptr;  // null if pinned
  bool is_free = false;
  std::vector<Queue*> users{};
  std::vector<Mark> free_after{};
};

struct Machine {
  std::recursive_mutex mutex;
  std::map<std::pair<c10::DeviceIndex, c10::StreamId>, Queue> queues;
  std::deque<Block> device_blocks;
  std::deque<Block> pinned_blocks;
  FakeDeviceCounts counts{};
  std::optional<std::thread::id> capturer;
};

Machine& machine() {
  static auto* const instance = new Machine;
  return *instance;
}

std::unique_lock<std::recursive_mutex> locked() { return std::unique_lock(machine().mutex); }

thread_local c10::DeviceIndex current_device = 0;
thread_local std::array<c10::StreamId, kDevices> current_streams{};
thread_local int capture_mode = 0;  // CUDA's global mode

void refuse_during_a_capture() {
  const std::optional<std::thread::id>& capturer = machine().capturer;
  TORCH_CHECK(!capturer || *capturer == std::this_thread::get_id() || capture_mode != 0,
              "operation not permitted when stream is capturing");
}

c10::DeviceIndex index_of(c10::Device device) {
  return device.has_index() ? device.index() : current_device;
}

c10::Stream stream_of(c10::Device device, c10::StreamId id) {
  return c10::Stream(c10::Stream::UNSAFE, {kFake, index_of(device)}, id);
}

c10::Stream current_stream(c10::Device device) {
  return stream_of(device, current_streams.at(index_of(device)));
}

Queue& queue_of(c10::Stream stream) {
  return machine().queues[{stream.device_index(), stream.id()}];
}

void wait_for(Queue& waiter, Mark mark) {
  waiter.work.emplace_back([mark] { mark.reach(); });
}

void spoil(Block& block) { std::memset(block.bytes.data(), kSpoiled, block.bytes.size()); }

bool is_pinned(const void* data) {
  const auto lock = locked();
  return std::ranges::any_of(machine().pinned_blocks, [&](const Block& block) {
    return !block.is_free && data >= block.bytes.data() && data <= &block.bytes.back();
  });
}

void record_use(const c10::DataPtr& data, c10::Stream stream) {
  const auto lock = locked();
  static_cast<Block*>(data.get_context())->users.push_back(&queue_of(stream));
}

struct PinnedAllocator : c10::Allocator {
  c10::DataPtr allocate(size_t size) override {
    const auto lock = locked();
    refuse_during_a_capture();
    Block& block = machine().pinned_blocks.emplace_back(std::vector<std::byte>(size + 1));
    FakeDeviceCounts& counts = machine().counts;
    ++counts.pinned_allocations;
    counts.pinned_bytes_held += static_cast<int64_t>(size);
    counts.pinned_on_first_device += current_device == 0 ? 1 : 0;
    return {block.bytes.data(), &block, release, at::kCPU};
  }

  static void release(void* context) {
    const auto lock = locked();
    Block& block = *static_cast<Block*>(context);
    block.is_free = true;
    spoil(block);
    machine().counts.pinned_bytes_held -= std::ssize(block.bytes) - 1;
  }

  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
};

// As CUDA's caching allocator, it gives a freed block straight back to the stream that it was made
// on, unless it was told of another stream that uses it.
struct DeviceAllocator : PinnedAllocator {
  c10::DataPtr allocate(size_t size) override {
    const auto lock = locked();
    refuse_during_a_capture();
    const c10::Device device(kFake, current_device);
    Queue& queue = queue_of(current_stream(device));
    std::deque<Block>& blocks = machine().device_blocks;
    const auto found = std::ranges::find_if(blocks, [&](const Block& block) {
      return block.is_free && block.owner == &queue && block.bytes.size() == size + 1 &&
             std::ranges::all_of(block.free_after, &Mark::is_reached);
    });
    Block& block =
        found != blocks.end()
            ? *found
            : blocks.emplace_back(std::vector<std::byte>(size + 1, std::byte{kSpoiled}), &queue);
    block.is_free = false;
    queue.work.emplace_back([&block] { spoil(block); });
    return {block.bytes.data(), &block, recycle, device};
  }

  static void recycle(void* context) {
    const auto lock = locked();
    Block& block = *static_cast<Block*>(context);
    block.is_free = true;
    block.free_after.clear();
    for (Queue* user : std::exchange(block.users, {}))
      block.free_after.push_back(Mark::end_of(*user));
  }
};

struct Streams : c10::impl::DeviceGuardImplInterface {
  c10::DeviceType type() const override { return kFake; }
  c10::DeviceIndex deviceCount() const noexcept override { return kDevices; }
  c10::Device getDevice() const override { return {kFake, current_device}; }
  void setDevice(c10::Device device) const override { uncheckedSetDevice(device); }
  void uncheckedSetDevice(c10::Device device) const noexcept override {
    current_device = index_of(device);
  }
  c10::Device exchangeDevice(c10::Device device) const override {
    return {kFake, std::exchange(current_device, index_of(device))};
  }

  c10::Stream getStream(c10::Device device) const override { return current_stream(device); }
  c10::Stream getNewStream(c10::Device device, int /*priority*/) const override {
    const auto lock = locked();
    return stream_of(device, ++machine().counts.streams);
  }
  c10::Stream exchangeStream(c10::Stream stream) const override {
    return stream_of(stream.device(),
                     std::exchange(current_streams.at(stream.device_index()), stream.id()));
  }
  void synchronizeStream(const c10::Stream& stream) const override {
    const auto lock = locked();
    Mark::end_of(queue_of(stream)).reach();
  }
  void synchronizeDevice(c10::DeviceIndex index) const override {
    const auto lock = locked();
    for (auto& [name, queue] : machine().queues) {
      if (name.first == index_of({kFake, index})) Mark::end_of(queue).reach();
    }
  }

  void record(void** event, const c10::Stream& stream, c10::DeviceIndex /*index*/,
              c10::EventFlag /*flag*/) const override {
    const auto lock = locked();
    delete static_cast<Mark*>(std::exchange(*event, new Mark(Mark::end_of(queue_of(stream)))));
  }
  void block(void* event, const c10::Stream& stream) const override {
    const auto lock = locked();
    wait_for(queue_of(stream), *static_cast<Mark*>(event));
  }
  void synchronizeEvent(void* event) const override {
    const auto lock = locked();
    refuse_during_a_capture();
    static_cast<Mark*>(event)->reach();
  }
  void destroyEvent(void* event, c10::DeviceIndex /*index*/) const noexcept override {
    delete static_cast<Mark*>(event);
  }
  // Newer releases of torch ask for this, and older ones make it of an event.
  // NOLINTNEXTLINE(modernize-use-override,clang-diagnostic-inconsistent-missing-override)
  void waitStream(const c10::Stream& waiter, const c10::Stream& source) const {
    const auto lock = locked();
    wait_for(queue_of(waiter), Mark::end_of(queue_of(source)));
  }
  void recordDataPtrOnStream(const c10::DataPtr& data, const c10::Stream& stream) const override {
    record_use(data, stream);
  }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return true; }
  bool hasPrimaryContext(c10::DeviceIndex /*index*/) const override { return true; }
  bool isPinnedPtr(const void* data) const override { return is_pinned(data); }
  c10::Allocator* getPinnedMemoryAllocator() const override {
    static auto* const allocator = new PinnedAllocator;
    return allocator;
  }
};

at::Tensor empty_strided(c10::IntArrayRef sizes, c10::IntArrayRef strides,
                         std::optional<at::ScalarType> dtype, std::optional<at::Layout> /*layout*/,
                         std::optional<at::Device> device, std::optional<bool> /*pinned*/) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(kFake),
                                           c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                           c10::dtype_or_default(dtype));
}

at::Tensor empty(c10::IntArrayRef sizes, std::optional<at::ScalarType> dtype,
                 std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
                 std::optional<bool> /*pinned*/, std::optional<at::MemoryFormat> format) {
  const c10::OptionalDeviceGuard guard(device);
  return at::detail::empty_generic(sizes, c10::GetAllocator(kFake),
                                   c10::DispatchKeySet(c10::DispatchKey::PrivateUse1),
                                   c10::dtype_or_default(dtype), format);
}

// Like a kernel's argument, it keeps nothing alive.
at::Tensor address_of(const at::Tensor& tensor) {
  const at::Tensor alias = at::from_blob(tensor.data_ptr(), tensor.sizes(), tensor.strides(),
                                         at::TensorOptions(tensor.dtype()));
  alias._set_conj(tensor.is_conj());
  alias._set_neg(tensor.is_neg());
  return alias;
}

at::Tensor copy_from(const at::Tensor& from, const at::Tensor& to, bool non_blocking) {
  if (to.numel() == 0) return to;
  const auto lock = locked();
  const c10::Stream stream = current_stream((from.is_cpu() ? to : from).device());
  Queue& queue = queue_of(stream);
  const bool is_pageable =
      (from.is_cpu() && !is_pinned(from.data_ptr())) || (to.is_cpu() && !is_pinned(to.data_ptr()));
  const bool crosses_devices = !from.is_cpu() && !to.is_cpu() && from.device() != to.device();
  if (from.is_cpu()) {
    FakeDeviceCounts& counts = machine().counts;
    const auto bytes = static_cast<int64_t>(to.nbytes());
    (is_pageable ? counts.bytes_sent_from_pageable : counts.bytes_sent_from_pinned) += bytes;
    counts.bytes_sent_on_default_stream += stream.id() == 0 ? bytes : 0;
  }
  if (crosses_devices) wait_for(queue, Mark::end_of(queue_of(current_stream(to.device()))));
  queue.work.emplace_back(
      [source = address_of(from), target = address_of(to)] { target.copy_(source); });
  if (crosses_devices) wait_for(queue_of(current_stream(to.device())), Mark::end_of(queue));
  if (is_pageable || (!non_blocking && (from.is_cpu() || to.is_cpu()))) Mark::end_of(queue).reach();
  return to;
}

at::Tensor copy_from_and_resize(const at::Tensor& from, const at::Tensor& to) {
  if (to.sizes() != from.sizes()) {
    const at::Tensor larger = to.new_empty(from.sizes());
    to.unsafeGetTensorImpl()->set_storage_keep_dtype(larger.storage());
    to.unsafeGetTensorImpl()->set_sizes_contiguous(from.sizes());
  }
  return copy_from(from, to, false);
}

void record_stream(at::Tensor& tensor, c10::Stream stream) {
  record_use(tensor.storage().data_ptr(), stream);
}

void run_on_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  at::native::cpu_fallback(op, stack);
}

void install() {
  c10::register_privateuse1_backend("fake");
  at::RegisterPrivateUse1HooksInterface(new Hooks);
  c10::SetAllocator(kFake, new DeviceAllocator);
  const c10::impl::DeviceGuardImplRegistrar streams(kFake, new Streams);
  const auto library = [](const char* name,
                          c10::DispatchKey key = c10::DispatchKey::PrivateUse1) -> torch::Library& {
    return *new torch::Library(torch::Library::IMPL, name, key, __FILE__, __LINE__);
  };
  library("aten")
      .impl("empty.memory_format", empty)
      .impl("empty_strided", empty_strided)
      .impl("as_strided", at::native::as_strided_tensorimpl)
      .impl("view", at::native::view)
      .impl("_reshape_alias", at::native::_reshape_alias)
      .impl("_copy_from", copy_from)
      .impl("_copy_from_and_resize", copy_from_and_resize)
      .impl("record_stream", record_stream);
  // As on CUDA, record_stream is not among the kernels of a strided nested tensor.
  library("aten", c10::DispatchKey::NestedTensorPrivateUse1)
      .impl("_to_copy", at::native::_to_copy_nested)
      .impl("copy_", at::native::copy_nested_)
      .impl("empty_like", at::native::empty_like_nested)
      .impl("values", at::native::values_nested);
  library("_").fallback(torch::CppFunction::makeFromBoxedFunction<run_on_cpu>());
}

}  // namespace

void install_fake_device() {
  static std::once_flag once;
  std::call_once(once, install);
}

FakeDeviceCounts fake_device_counts() {
  const auto lock = locked();
  return machine().counts;
}

void fake_device_capture(bool is_capturing) {
  const auto lock = locked();
  machine().capturer = is_capturing ? std::optional(std::this_thread::get_id()) : std::nullopt;
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}
