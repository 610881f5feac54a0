// The JSON files of a TorchRL ReplayBuffer.dumps() folder.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "tdstore/core/tree.h"

namespace tdstore::format {

inline constexpr const char* kStorageFolder = "storage";
inline constexpr const char* kStorageMetadata = "storage/storage_metadata.json";
inline constexpr const char* kWriterMetadata = "writer/metadata.json";
inline constexpr const char* kSamplerMetadata = "sampler/sampler_metadata.json";
inline constexpr const char* kSumTreeLeaves = "sampler/sumtree.memmap";

// The key under which a TensorDictReplayBuffer notes each row's slot.
inline constexpr const char* kSlotKey = "index";
// What the flat and nested checkpointers move from "next" to the root. The first flag ends
// episodes.
inline constexpr std::array kCompactFlags{"done", "terminated", "truncated"};
inline constexpr const char* kCompactReward = "reward";

struct StorageMetadata {
  int64_t elements = 0;  // rows, times environments if the storage has two dimensions
  // For plain tensors and pytrees, which have no meta.json: the tensors, without their data.
  std::optional<core::Node> pytree;
};
StorageMetadata parse_storage_metadata(std::string_view text);

struct WriterMetadata {
  std::optional<int64_t> cursor;
  std::optional<int64_t> write_count;
};
WriterMetadata parse_writer_metadata(std::string_view text);

// A prioritized sampler saves (priority + eps) ^ alpha for each slot.
struct CheckpointPriorities {
  // What is not a priority counts as the largest seen.
  float of_slot(int64_t slot) const;
  float of_row(int64_t row) const;  // the largest of its slots

  double alpha = 1;
  double eps = 0;
  float largest = 1;
  core::Bytes leaves{};  // float64
  int64_t slots_per_row = 1;
};
// Gives all but the leaves.
CheckpointPriorities parse_sampler_metadata(std::string_view text);

// How many of the storage's rows are filled.
int64_t checkpoint_rows(const Shape& batch_size, int64_t elements, const WriterMetadata& writer);

}  // namespace tdstore::format
