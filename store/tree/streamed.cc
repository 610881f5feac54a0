#include "store/tree/streamed.h"

#include <cstring>
#include <set>

namespace tdstore::core {
namespace {

// A deleter is the one place in a shared pointer that can hold the reader.
struct StreamHolder {
  void operator()(std::byte* /*data*/) const {}
  Archive::Reader read;
};

class StreamingSource final : public Source {
 public:
  explicit StreamingSource(std::shared_ptr<Archive> archive) : archive_(std::move(archive)) {
    for (const Archive::Item& item : archive_->items()) {
      if (item.is_compressed) compressed_.insert(item.name);
    }
  }

  std::string path_of(const std::string& name) const override { return archive_->path_of(name); }
  bool has_file(const std::string& name) const override { return archive_->has_file(name); }
  bool has_folder(const std::string& name) const override { return archive_->has_folder(name); }
  std::vector<std::string> list(const std::string& folder) const override {
    return archive_->list(folder);
  }
  std::string read(const std::string& name, int64_t max_bytes) override {
    return archive_->read(name, max_bytes);
  }

  // The tree's reader wants only the tables of sizes, which it looks into itself.
  Bytes map(const std::string& name, int64_t bytes, DType dtype, bool wanted) override {
    if (wanted) return archive_->map(name, bytes, dtype, true);
    if (!compressed_.contains(name)) return archive_->map(name, bytes, DType::uint8, true);
    archive_->map(name, bytes, dtype, false);
    return streamed([archive = archive_, read = archive_->reader(name)](
                        int64_t offset, void* out, int64_t count) { read(offset, out, count); });
  }

 private:
  std::shared_ptr<Archive> archive_;
  std::set<std::string> compressed_;
};

}  // namespace

Bytes streamed(Archive::Reader reader) { return {nullptr, StreamHolder{std::move(reader)}}; }

void read_bytes(const Bytes& data, int64_t offset, void* out, int64_t bytes) {
  if (bytes == 0) return;
  if (const StreamHolder* stream = std::get_deleter<StreamHolder>(data)) {
    stream->read(offset, out, bytes);
  } else {
    std::memcpy(out, data.get() + offset, bytes);
  }
}

std::unique_ptr<Source> streaming_source(std::shared_ptr<Archive> archive) {
  return std::make_unique<StreamingSource>(std::move(archive));
}

}  // namespace tdstore::core
