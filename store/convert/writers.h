// One function for each format of export. Each refuses the keys that it cannot hold, if it can
// before it reads a row.
#pragma once

#include "store/convert/file_set.h"
#include "store/convert/source.h"

namespace tdstore::convert {

struct Export {
  // The leaf's shape with the chosen rows.
  Shape shape_of(const Leaf& leaf) const;
  Source::ScanOptions scan_options() const { return {options.progress, false, observer}; }
  void scan(const Source::LeafVisitor& visit) const {
    source.scan_leaves(rows, visit, scan_options());
  }
  // Refuses every key that is not a dense tensor.
  void require_dense(std::string_view target) const;

  Source& source;
  const RowList& rows;
  const ExportOptions& options;
  const Destination& destination;
  ConvertReport& report;
  Source::RowVisitor observer{};  // sees the rows as they are written
};

// Bytes among a key's values show only as it is read.
void refuse_bytes(const Leaf& leaf, const Items& items, std::string_view target);

// tensordict's tree of files, under `folder`. With a `capacity`, it has that many rows.
void write_memmap_tree(const Export& job, FileSet& files, const std::string& folder,
                       std::optional<int64_t> capacity);
void write_checkpoint(const Export& job);
void write_npz(const Export& job);
void write_safetensors(const Export& job);
void write_json_lines(const Export& job);
// `episode_ends` count the written rows, for a format that lists its episodes.
void write_with_library(const Export& job, Format format, std::vector<int64_t> episode_ends);

}  // namespace tdstore::convert
