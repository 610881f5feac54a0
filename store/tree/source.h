// Where the files of a memmap tree come from: a directory or a zip archive.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "store/os/directory.h"

namespace tdstore::core {

// Names are relative to the tree's root. Not thread-safe.
class Source {
 public:
  virtual ~Source() = default;

  virtual std::string path_of(const std::string& name) const = 0;  // for messages
  virtual bool has_file(const std::string& name) const = 0;
  virtual bool has_folder(const std::string& name) const = 0;
  virtual std::vector<std::string> list(const std::string& folder) const = 0;

  // These throw CorruptError for a missing or short file.
  virtual std::string read(const std::string& name, int64_t max_bytes) = 0;
  // The first `bytes` of the file, aligned for `dtype`. Null, after the same checks, if not
  // `wanted`.
  virtual Bytes map(const std::string& name, int64_t bytes, DType dtype, bool wanted) = 0;
};

class Archive : public Source {
 public:
  struct Item {
    std::string name;
    int64_t bytes = 0;
    bool is_compressed = false;
  };
  using Reader = std::function<void(int64_t offset, void* out, int64_t bytes)>;

  virtual std::vector<Item> items() const = 0;  // in the archive's order
  // Reads parts of one file, without holding it in memory. Reading it from start to end is
  // fastest, and checks its CRC. Going back many times inflates it whole. The archive must outlive
  // the reader.
  virtual Reader reader(const std::string& name) = 0;
};

// `root` must outlive the source.
std::unique_ptr<Source> directory_source(const os::Directory& root, bool write_through);
std::unique_ptr<Archive> archive_source(const os::File& file);

[[noreturn]] void fail_short(const std::string& path, int64_t size, int64_t needed);

}  // namespace tdstore::core
