#include "store/convert/file_set.h"

#include <zlib.h>

#include "format/text.h"
#include "format/zip_records.h"

namespace tdstore::convert {
namespace {

class FolderFiles final : public FileSet {
 public:
  explicit FolderFiles(const os::Directory& root) : root_(root) {}

  size_t add(const std::string& name, int64_t bytes) override {
    for (size_t slash = name.find('/'); slash != std::string::npos;
         slash = name.find('/', slash + 1))
      root_.make_directory(name.substr(0, slash));
    const os::File file = root_.create_file(name);
    if (bytes > 0) file.write(bytes - 1, "", 1);
    files_.emplace_back(name, 0);
    return files_.size() - 1;
  }

  // Opens the file each time, since there can be more of them than descriptors.
  void append(size_t file, const void* data, int64_t bytes) override {
    auto& [name, filled] = files_[file];
    root_.open_file(name, true).write(filled, data, bytes);
    filled += bytes;
  }

  void finish() override {}

 private:
  const os::Directory& root_;
  std::vector<std::pair<std::string, int64_t>> files_;
};

class ArchiveFiles final : public FileSet {
 public:
  explicit ArchiveFiles(os::File file) : file_(std::move(file)) {}

  size_t add(const std::string& name, int64_t bytes) override {
    const int64_t start = end_ + std::ssize(format::write_zip_header(
                                     entries_.emplace_back(format::ZipEntry{name, bytes, end_})));
    end_ = start + bytes;
    unfilled_.push_back({start, end_});
    return entries_.size() - 1;
  }

  void append(size_t file, const void* data, int64_t bytes) override {
    if (bytes == 0) return;  // zlib takes a null pointer as a request to start again
    file_.write(unfilled_[file].start, data, bytes);
    unfilled_[file].start += bytes;
    entries_[file].crc = crc32_z(entries_[file].crc, static_cast<const Bytef*>(data), bytes);
  }

  void finish() override {
    for (size_t i = 0; i < entries_.size(); ++i) {
      if (unfilled_[i].size() != 0)
        fail<BusyError>("the source of {} changed during the export", quote(entries_[i].name));
      write(entries_[i].header_offset, format::write_zip_header(entries_[i]));
    }
    write(end_, format::write_zip_directory(entries_, end_));
  }

 private:
  void write(int64_t offset, std::string_view text) const {
    file_.write(offset, text.data(), std::ssize(text));
  }

  os::File file_;
  std::vector<format::ZipEntry> entries_;
  std::vector<IdRange> unfilled_;  // of each entry's bytes, as offsets
  int64_t end_ = 0;
};

}  // namespace

std::unique_ptr<FileSet> folder_files(const Destination& destination) {
  return std::make_unique<FolderFiles>(destination.folder());
}

std::unique_ptr<FileSet> archive_files(const Destination& destination) {
  return std::make_unique<ArchiveFiles>(destination.create_file());
}

}  // namespace tdstore::convert
