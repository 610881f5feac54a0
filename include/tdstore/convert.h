// Moving rows between stores and other formats. This header needs no LibTorch.
//
// Both functions stream, leave their source unchanged, and build out of sight: after an error or a
// kill the destination is as it was. Thread-safe; calls with one destination take turns.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tdstore/error.h"
#include "tdstore/options.h"

namespace tdstore {

enum class Format : uint8_t { memmap, tdz, npz, safetensors, jsonl, torchrl };

struct ImportOptions {
  Keys keys{};  // all, if empty
  Keys exclude{};
  Slice rows{};
  // For the new store. Its capacity is by default a TorchRL checkpoint's, and otherwise unbounded.
  StoreOptions store{};
  bool overwrite = false;  // a store that is not in use
  Progress progress{};
};

struct ExportOptions {
  // By default the one that the destination's extension names, and memmap if it has none.
  std::optional<Format> format{};
  Keys keys{};  // all, if empty
  Keys exclude{};
  Slice rows{};
  // Keeps each episode's rows together, with its id in {"collector", "traj_ids"} unless that key is
  // there. Otherwise rows come oldest first, and the episodes of several streams stay interleaved.
  bool by_episode = false;

  // For Format::torchrl: what loads() puts into the buffer besides the rows.
  std::optional<int64_t> capacity{};  // by default the source's, or else the number of rows
  std::optional<int64_t> batch_size{};
  std::optional<double> alpha{};  // 0.6
  std::optional<double> beta{};   // 0.4

  bool overwrite = false;  // a file, or a folder of the same format
  Progress progress{};
};

struct ConvertReport {
  std::optional<int64_t> rows{};      // none for tensors without a batch dimension
  std::optional<int64_t> capacity{};  // of the new store or checkpoint
  std::vector<std::string> warnings{};
};

// Makes a store from a TorchRL checkpoint, a memmap directory, a .tdz archive, a consolidated
// file, a .npz archive or a safetensors file. A key that a store cannot hold is a SchemaError.
ConvertReport import_data(const Path& source, const Path& dest, const ImportOptions& options = {});

// Writes a store, which may be in use, or anything that import_data reads. A key that the format
// cannot hold is a SchemaError.
ConvertReport export_data(const Path& source, const Path& dest, const ExportOptions& options = {});

}  // namespace tdstore
