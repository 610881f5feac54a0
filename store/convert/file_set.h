// The files of an export, in a folder or in an archive. All of them grow together, row by row.
#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "store/convert/destination.h"

namespace tdstore::convert {

class FileSet {
 public:
  virtual ~FileSet() = default;

  // Returns the file's number. Folders are made as needed.
  virtual size_t add(const std::string& name, int64_t bytes) = 0;
  virtual void append(size_t file, const void* data, int64_t bytes) = 0;
  virtual void finish() = 0;

  void add_text(const std::string& name, std::string_view text) {
    append(add(name, std::ssize(text)), text.data(), std::ssize(text));
  }
};

// What is never appended reads as zeros, and takes no disk.
std::unique_ptr<FileSet> folder_files(const Destination& destination);
// Uncompressed and aligned. Every file must be filled.
std::unique_ptr<FileSet> archive_files(const Destination& destination);

}  // namespace tdstore::convert
