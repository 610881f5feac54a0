// Moving batches to an accelerator through pinned memory, while it computes.
#pragma once

#include <c10/core/Event.h>

#include <array>

#include "store/memory/arena.h"
#include "tdstore/prefetch.h"

namespace tdstore {

// The library that has cuThreadExchangeStreamCaptureMode. Tests name the fake device's.
inline const char* cuda_driver = "libcuda.so.1";

// Throws ArgumentError if it is absent.
void check_present(at::Device device);
inline bool is_accelerator(at::Device device) { return !device.is_cpu() && !device.is_meta(); }

// A batch whose copy, if there is one, may still be under way.
struct Staged {
  // Makes it ready for the current stream.
  TensorDict receive() const;

  TensorDict batch;
  std::shared_ptr<const c10::Event> copied{};
};

// Belongs to the thread that makes it.
class Stager {
 public:
  // Gives nothing at the end. It may put its tensors in the arena.
  using Draw = std::function<std::optional<TensorDict>(core::Arena&)>;

  explicit Stager(at::Device device);
  Stager(const Stager&) = delete;
  Stager& operator=(const Stager&) = delete;
  ~Stager();

  std::optional<Staged> stage(const Draw& draw);

 private:
  // Holds one batch, and grows to the largest.
  struct PinnedBuffer {
    // The tensor if it is here already, or else a copy that is.
    at::Tensor pinned(const at::Tensor& tensor);

    at::Tensor memory;
    int64_t used = 0;
    std::vector<at::Tensor> outgrown;  // kept until the batch has left them
    std::shared_ptr<c10::Event> copied;
  };

  c10::Stream source_stream_;
  c10::Stream stream_;
  std::array<PinnedBuffer, 2> buffers_;  // one fills while the other is copied
};

}  // namespace tdstore
