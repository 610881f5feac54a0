#include "format/text.h"
#include "store/memory/buffer_pool.h"
#include "store/tree/source.h"

namespace tdstore::core {
namespace {

// A process may have 65,530 mappings by default, so a huge tree's small tensors are read instead.
constexpr int kAlwaysMapped = 16'384;
constexpr int64_t kSmallBytes = 64 << 10;

class DirectorySource final : public Source {
 public:
  DirectorySource(const os::Directory& root, bool write_through)
      : root_(root), write_through_(write_through) {}

  std::string path_of(const std::string& name) const override { return root_.path_of(name); }

  bool has_file(const std::string& name) const override {
    const std::optional<os::Status> status = root_.status(name);
    return status && !status->is_directory;
  }

  bool has_folder(const std::string& name) const override {
    const std::optional<os::Status> status = root_.status(name);
    return status && status->is_directory;
  }

  std::vector<std::string> list(const std::string& folder) const override {
    return root_.open_directory(folder).list();
  }

  std::string read(const std::string& name, int64_t max_bytes) override {
    return root_.open_file(name).read_all(max_bytes);
  }

  Bytes map(const std::string& name, int64_t bytes, DType /*dtype*/, bool wanted) override {
    int64_t file_bytes = 0;
    const os::File file = root_.open_file(name, write_through_, &file_bytes);
    if (file_bytes < bytes) fail_short(file.path(), file_bytes, bytes);
    if (!wanted) return nullptr;
    if (write_through_) return file.map(os::Access::write, 0, bytes);
    if (++mapped_ <= kAlwaysMapped || bytes > kSmallBytes)
      return file.map(os::Access::copy_on_write, 0, bytes);
    Bytes copy = allocate_bytes(bytes);
    if (const int64_t size = file.read(0, copy.get(), bytes); size < bytes)
      fail_short(file.path(), size, bytes);
    return copy;
  }

 private:
  const os::Directory& root_;
  bool write_through_;
  int mapped_ = 0;
};

}  // namespace

std::unique_ptr<Source> directory_source(const os::Directory& root, bool write_through) {
  return std::make_unique<DirectorySource>(root, write_through);
}

void fail_short(const std::string& path, int64_t size, int64_t needed) {
  fail<CorruptError>("{} has {} bytes but needs {}; it was cut short, so restore it from a copy",
                     quote(path), size, needed);
}

}  // namespace tdstore::core
