// tools/python/tdstore/_torch/staging.py has the same steps, and spec/protocols.md says why each
// is needed.

#include "store/torch/staging/stager.h"

#include <ATen/ops/empty.h>
#include <c10/core/StreamGuard.h>
#include <dlfcn.h>

#include <bit>
#include <mutex>
#include <unordered_map>

#include "store/torch/elements.h"

namespace tdstore {
namespace {

const c10::impl::DeviceGuardImplInterface& backend_of(at::Device device) {
  return *c10::impl::getDeviceGuardImpl(device.type());
}

// One for good, because LibTorch caches device memory for each stream.
c10::Stream side_stream(at::Device device) {
  static std::mutex mutex;
  static auto* const streams = new std::unordered_map<at::Device, c10::Stream>;
  const std::lock_guard lock(mutex);
  if (!streams->contains(device)) streams->emplace(device, backend_of(device).getNewStream(device));
  return streams->at(device);
}

// Or CUDA would fail this thread's allocations and waits while another captures a graph.
void ignore_graph_captures() {
  void* driver = ::dlopen(cuda_driver, RTLD_NOW | RTLD_NOLOAD);
  if (driver == nullptr) return;  // the device is of another kind
  int relaxed_mode = 2;
  if (void* exchange = ::dlsym(driver, "cuThreadExchangeStreamCaptureMode"))
    reinterpret_cast<int (*)(int*)>(exchange)(&relaxed_mode);
  ::dlclose(driver);
}

std::span<std::byte> bytes_of(const at::Tensor& memory) {
  if (!memory.defined()) return {};
  return {static_cast<std::byte*>(memory.data_ptr()), memory.nbytes()};
}

void visit_tensors(const TensorDict& td, c10::function_ref<void(const at::Tensor&)> visit) {
  visit_leaves(td, [&](const Value& leaf, const Trail& /*trail*/) {
    if (leaf.tensor() != nullptr) visit(*leaf.tensor());
    if (leaf.ragged() != nullptr) std::ranges::for_each(leaf.ragged()->components(), visit);
  });
}

}  // namespace

void check_present(at::Device device) {
  if (!is_accelerator(device)) return;
  if (!c10::impl::hasDeviceGuardImpl(device.type())) {
    fail<ArgumentError>("device '{}' is not available: this program has no backend for it{}",
                        device.str(), device.is_cuda() ? "; link tdstore::libtorch_cuda" : "");
  }
  const int count = backend_of(device).deviceCount();  // NOLINT(bugprone-signed-char-misuse)
  if (device.index() >= count || count == 0) {
    fail<ArgumentError>(
        "device '{}' is not available: LibTorch finds {} of that type; choose another, such as "
        "'cpu'",
        device.str(), count);
  }
}

TensorDict load(const Path& path, at::Device device, const LoadOptions& options) {
  check_present(device);
  if (device.is_cpu()) return load(path, options);
  if (options.write_through) {
    fail<ArgumentError>("a copy on '{}' cannot write through to {}; load it on the CPU",
                        device.str(), quote(path.string()));
  }
  return load(path, options).to(device);
}

// 5. The caller's stream waits for the copy, and the memory for the caller's stream.
TensorDict Staged::receive() const {
  if (!copied) return batch;
  const auto& backend = backend_of(copied->device());
  const c10::Stream stream = backend.getStream(copied->device());
  copied->block(stream);
  visit_tensors(batch, [&](const at::Tensor& tensor) {
    backend.recordDataPtrOnStream(tensor.storage().data_ptr(), stream);
  });
  return batch;
}

at::Tensor Stager::PinnedBuffer::pinned(const at::Tensor& tensor) {
  const std::span<std::byte> drawn_into = bytes_of(outgrown.empty() ? memory : outgrown.front());
  const auto offset = std::bit_cast<uintptr_t>(tensor.const_data_ptr()) -
                      std::bit_cast<uintptr_t>(drawn_into.data());
  if (offset < drawn_into.size()) return tensor;
  const int64_t start = core::Arena::aligned(used);
  used = start + static_cast<int64_t>(tensor.nbytes());
  if (used > std::ssize(bytes_of(memory))) {
    outgrown.push_back(memory);
    const auto size = static_cast<int64_t>(std::bit_ceil<uint64_t>(used));  // as LibTorch would
    memory = at::empty({size}, at::TensorOptions(at::kByte).pinned_memory(true));
  }
  return memory.slice(0, start, used).view(tensor.scalar_type()).view(tensor.sizes()).copy_(tensor);
}

Stager::Stager(at::Device device)
    : source_stream_(backend_of(device).getStream(device)),
      stream_(side_stream(source_stream_.device())) {
  // A new thread begins on the first device, which every rank of a job would then open.
  backend_of(device).setDevice(device);
  ignore_graph_captures();
}

// 6. The buffers outlive every copy, even one that an error cut off from its batch.
Stager::~Stager() {
  try {
    stream_.synchronize();
  } catch (const c10::Error& error) {
    TORCH_WARN("tdstore: the last copies to ", stream_.device(), " failed: ", error.msg());
  }
}

std::optional<Staged> Stager::stage(const Draw& draw) {
  // 1. Wait until the copy out of the older buffer has ended.
  std::swap(buffers_[0], buffers_[1]);
  PinnedBuffer& buffer = buffers_[0];
  if (buffer.copied) buffer.copied->synchronize();
  buffer.outgrown.clear();

  // 2. Draw, into that buffer if the source can.
  core::Arena arena(bytes_of(buffer.memory));
  const std::optional<TensorDict> batch = draw(arena);
  if (!batch) return std::nullopt;
  buffer.used = arena.used();

  // 3. Start each tensor's copy on the side stream, by way of the buffer.
  const c10::StreamGuard guard(stream_);
  const auto upload = [&](const at::Tensor& tensor) {
    if (tensor.is_cpu() && tensor.numel() > 0 && !tensor.requires_grad())
      return buffer.pinned(tensor).to(stream_.device(), tensor.scalar_type(), true);
    if (!tensor.is_cpu()) {
      c10::Event written(stream_.device_type());
      written.record(source_stream_);
      written.block(stream_);
    }
    return tensor.to(stream_.device());
  };
  const TensorDict moved = map_leaves(*batch, [&](const Value& leaf, const Trail& /*trail*/) {
    if (const Ragged* ragged = leaf.ragged()) return Value(map_components(*ragged, upload));
    return leaf.tensor() != nullptr ? Value(upload(*leaf.tensor())) : leaf;
  });
  set_device(moved, stream_.device());

  // 4. Mark where the copies end.
  buffer.copied = std::make_shared<c10::Event>(stream_.device_type());
  buffer.copied->record(stream_);
  return Staged{moved, buffer.copied};
}

}  // namespace tdstore
