// An accelerator for LibTorch and Python's torch, named "fake", with two devices.
//
// It is as late as CUDA is allowed to be, and always so: a stream does its work only when something
// waits for it. Memory is recycled as early as is allowed, and spoiled when it is. So a missing
// wait gives wrong values every time, where a GPU would give them once in a while.
#pragma once

#include <cstdint>

extern "C" {

struct FakeDeviceCounts {
  int64_t pinned_allocations;
  int64_t pinned_bytes_held;
  int64_t pinned_on_first_device;  // allocations made while device 0 was current
  int64_t bytes_sent_from_pinned;
  int64_t bytes_sent_from_pageable;
  int64_t bytes_sent_on_default_stream;
  int64_t streams;  // that have been made
};

// Makes it the process's accelerator, for good. Calling again does nothing.
[[gnu::visibility("default")]] void install_fake_device();
[[gnu::visibility("default")]] FakeDeviceCounts fake_device_counts();

// While this thread captures a graph, as CUDA does in its global mode, another thread that
// allocates or waits fails, unless it has changed its own mode with the driver's function below.
[[gnu::visibility("default")]] void fake_device_capture(bool is_capturing);
// NOLINTNEXTLINE(readability-identifier-naming)
[[gnu::visibility("default")]] int cuThreadExchangeStreamCaptureMode(int* mode);
}
