// Moving rows between stores and other formats. This header needs no LibTorch.
//
// Both functions stream, leave their source unchanged, and build out of sight: after an error or a
// kill the destination is as it was. Thread-safe; calls with one destination take turns.
#pragma once

#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tdstore/core/subset.h"
#include "tdstore/error.h"
#include "tdstore/options.h"

namespace tdstore {

class Store;   // in tdstore/store.h
class Subset;  // in tdstore/subset.h

// What a conversion reads: the data at a path, an open store, or a subset of one.
class DataSource {
 public:
  DataSource(Path path) : path_(std::move(path)) {}
  DataSource(const char* path) : path_(path) {}
  DataSource(const std::string& path) : path_(path) {}
  DataSource(const Store& store);
  DataSource(const Subset& subset);
  explicit DataSource(const core::Subset& rows) : path_(rows.store().path()), engine_(rows) {}

  const Path& path() const { return path_; }
  const std::optional<core::Subset>& engine() const { return engine_; }  // none for a path

 private:
  Path path_;
  std::optional<core::Subset> engine_;
};

// hdf5, zarr, parquet and lerobot need the Python package. In C++ they throw UnsupportedError.
enum class Format : uint8_t {
  memmap,
  tdz,
  npz,
  safetensors,
  jsonl,
  torchrl,
  hdf5,
  zarr,
  parquet,
  lerobot,
};

struct ImportOptions {
  Keys keys{};  // all, if empty
  Keys exclude{};
  Slice rows{};  // of each source
  // For the new store, so its keys have their new names. Its capacity is by default that of a
  // single source, if that is a store or a TorchRL checkpoint, and otherwise unbounded.
  StoreOptions store{};
  bool overwrite = false;  // a store that is not in use
  Progress progress{};
  // Keeps those of `rows` that meet every condition. Episodes are split where steps are left out.
  std::vector<Condition> where{};
  // From old names to new ones, in each source that has the old one. Each may name a subtree.
  // `keys`, `exclude` and `where` take either name.
  std::map<Key, Key> rename{};
  // Frames that a source holds as JPEG files or as video become JPEG keys, unless `store` gives
  // them another encoding. The JPEG keys of a source that is a store stay so in any case.
  bool frames_as_jpeg = true;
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
  // Keeps those of `rows` that meet every condition. If the exported keys would then join steps
  // that were not consecutive, {"collector", "traj_ids"} gets a label for each run of consecutive
  // steps. The same holds for the rows of a subset.
  std::vector<Condition> where{};
  std::optional<double> fps{};  // for Format::lerobot; by default the attribute "fps"
};

struct ConvertReport {
  std::optional<int64_t> rows{};      // none for tensors without a batch dimension
  std::optional<int64_t> capacity{};  // of the new store or checkpoint
  std::vector<std::string> warnings{};
};

// Makes a store from another store, a TorchRL checkpoint, a memmap directory, a .tdz archive, a
// consolidated file, a safetensors file, or NumPy's .npy and .npz files, alone or in a folder.
// HDF5, Zarr, Parquet, JSON Lines and LeRobot need the Python package, and are an UnsupportedError
// here. The rows of a store keep their episodes, priorities and encodings. A key that a store
// cannot hold is a SchemaError, and conditions or a subset that leave no row are an EmptyError.
ConvertReport import_data(const Path& source, const Path& dest, const ImportOptions& options = {});
ConvertReport import_data(const Store& source, const Path& dest, const ImportOptions& options = {});
ConvertReport import_data(const Subset& source, const Path& dest,
                          const ImportOptions& options = {});

// Merges sources that have the same keys, one after another. No episode runs from one into the
// next.
//
//   import_data({"monday.npz", store, subset}, "merged", {.rename = {{"obs", "observation"}}});
ConvertReport import_data(std::initializer_list<DataSource> sources, const Path& dest,
                          const ImportOptions& options = {});
ConvertReport import_data(std::span<const DataSource> sources, const Path& dest,
                          const ImportOptions& options = {});

// Writes a store, which may be in use, or anything that import_data reads. A key that the format
// cannot hold is a SchemaError, and conditions or a subset that leave no row are an EmptyError.
ConvertReport export_data(const Path& source, const Path& dest, const ExportOptions& options = {});
ConvertReport export_data(const Store& source, const Path& dest, const ExportOptions& options = {});
ConvertReport export_data(const Subset& source, const Path& dest,
                          const ExportOptions& options = {});

namespace core {
ConvertReport export_source(const DataSource& source, const Path& dest,
                            const ExportOptions& options);
}

}  // namespace tdstore
