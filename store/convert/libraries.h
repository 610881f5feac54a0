// The formats that only Python's libraries read and write: HDF5, Zarr, Parquet, JSON Lines, LeRobot
// and video. The Python extension plugs them in here, as trees to read and as sinks of rows.
#pragma once

#include "format/text.h"
#include "store/convert/episode_trees.h"

namespace tdstore::convert {

// The native command line answers it by handing its words to Python.
struct NeedsPython : UnsupportedError {
  using UnsupportedError::UnsupportedError;
};
// `extra` is the package's optional extra that `work` needs, if any.
[[noreturn]] void fail_needs_python(std::string_view work, std::string_view extra);

// What a library found at a path. Its keys are supplied; see supplied.h.
struct LibraryData {
  std::string kind;
  Entries entries;  // that belong to no episode
  Attrs attrs;
  std::vector<std::string> warnings;
  std::optional<int64_t> rows;  // none if they must be worked out from the arrays
  std::vector<int64_t> starts;  // of the episodes, if the format lists them
  std::optional<EpisodeTrees> episodes;
  // The entries are the flat form of a TorchRL storage, and the attrs are its settings.
  bool is_torchrl_storage = false;
};

// What the values of a non-tensor key have in common.
enum class ValueKind : uint8_t { text, text_or_null, bytes, json };
// Takes a pass over the key. Throws SchemaError if it mixes bytes with other values.
ValueKind kind_of_values(Source& source, size_t leaf, const RowList& rows, std::string_view target);

struct SinkPlan {
  std::string format;  // "hdf5", "zarr", "parquet", "lerobot" or "mp4"
  Path path;           // of a file to make, or of a folder that is there
  int64_t rows = 0;
  std::vector<Leaf> leaves{};
  std::vector<ValueKind> value_kinds{};  // one for each leaf, though only non-tensor keys have one
  Attrs attrs{};
  std::vector<int64_t> episode_ends{};
  std::optional<double> fps{};
};

class Sink {
 public:
  virtual ~Sink() = default;
  virtual void write(int64_t rows, const std::vector<Items>& items) = 0;  // one for each leaf
  virtual std::vector<std::string> finish() = 0;                          // returns warnings
};

struct Libraries {
  LibraryData (*read)(std::string_view format, const Path& path) = nullptr;
  std::unique_ptr<Sink> (*write)(const SinkPlan& plan) = nullptr;
};
// Call it before any conversion.
void set_libraries(Libraries libraries);

// These throw NeedsPython if no libraries were set.
LibraryData read_with_library(std::string_view format, const Path& path);
std::unique_ptr<Sink> open_sink(const SinkPlan& plan);
void require_library_to_write(std::string_view format);

}  // namespace tdstore::convert
