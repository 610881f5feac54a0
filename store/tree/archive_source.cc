// A .tdz or .npz archive, through libzip. Stored entries are handed out as views of one private
// mapping.

#include <zip.h>

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "format/file_names.h"
#include "format/limits.h"
#include "format/text.h"
#include "format/zip_records.h"
#include "store/memory/buffer_pool.h"
#include "store/os/pages.h"
#include "store/os/waiting.h"
#include "store/tree/source.h"

namespace tdstore::core {
namespace {

using ZipFile = std::unique_ptr<zip_file_t, decltype(&zip_fclose)>;

class ArchiveSource final : public Archive {
 public:
  explicit ArchiveSource(const os::File& file)
      : path_(file.path()),
        size_(file.status().size),
        mapping_(file.map(os::Access::copy_on_write, 0, size_)),
        stream_budget_(format::kAlwaysInflatedBytes + size_ * format::kMaxInflationRatio),
        copy_budget_(std::min(stream_budget_, os::memory_bytes())) {
    zip_error_t error;
    zip_error_init(&error);
    zip_source_t* source = zip_source_function_create(&ArchiveSource::serve, this, &error);
    if (source != nullptr) archive_.reset(zip_open_from_source(source, ZIP_RDONLY, &error));
    const std::string reason = zip_error_strerror(&error);
    zip_error_fini(&error);
    if (!archive_) {
      zip_source_free(source);
      fail_damaged("", reason);
    }
    index_entries();
  }

  std::string path_of(const std::string& name) const override {
    return name.empty() ? path_ : path_ + "/" + name;
  }

  bool has_file(const std::string& name) const override { return entries_.contains(name); }

  bool has_folder(const std::string& name) const override {
    const auto first = entries_.lower_bound(name + "/");
    return first != entries_.end() && first->first.starts_with(name + "/");
  }

  std::vector<std::string> list(const std::string& folder) const override {
    const std::string prefix = folder.empty() ? "" : folder + "/";
    std::set<std::string> names;
    for (auto it = entries_.lower_bound(prefix);
         it != entries_.end() && it->first.starts_with(prefix); ++it) {
      const std::string_view rest = std::string_view(it->first).substr(prefix.size());
      if (!rest.empty()) names.emplace(rest.substr(0, rest.find('/')));
    }
    return {names.begin(), names.end()};
  }

  std::string read(const std::string& name, int64_t max_bytes) override {
    const zip_stat_t& entry = find(name);
    if (std::cmp_greater(entry.size, max_bytes))
      fail_damaged(name, fmt::format("it is past the limit of {} bytes", max_bytes));
    charge(name, entry, copy_budget_);
    std::string text(entry.size, '\0');
    extract(name, entry, text.data());
    return text;
  }

  Bytes map(const std::string& name, int64_t bytes, DType dtype, bool wanted) override {
    const zip_stat_t& entry = find(name);
    const auto size = static_cast<int64_t>(entry.size);
    if (size < bytes) fail_short(path_of(name), size, bytes);
    if (!wanted || bytes == 0) return nullptr;
    if (entry.comp_method == ZIP_CM_STORE) {
      // libzip does not tell where an entry starts, but it must go there to read the first byte.
      char first = 0;
      if (zip_fread(open(name, entry).get(), &first, 1) != 1)
        fail_damaged(name, "it cannot be read");
      const int64_t offset = last_read_at_;
      if (entry.comp_size != entry.size || size > size_ - offset)
        fail_damaged(name, "its size is wrong");
      if (offset % dtype_size(dtype) == 0) return {mapping_, mapping_.get() + offset};
    }
    charge(name, entry, copy_budget_);
    Bytes copy = allocate_bytes(size);
    extract(name, entry, copy.get());
    return copy;
  }

  std::vector<Item> items() const override {
    std::vector<Item> items(entries_.size());
    for (const auto& [name, entry] : entries_) {
      items[entry.index] = {name, static_cast<int64_t>(entry.size),
                            entry.comp_method != ZIP_CM_STORE};
    }
    return items;
  }

  Reader reader(const std::string& name) override {
    charge(name, find(name), stream_budget_);
    return [this, name, stream = std::make_shared<Stream>()](int64_t offset, void* out,
                                                             int64_t bytes) {
      // Each step back reads from the start again, so out of order the time would be quadratic.
      constexpr int64_t kMostPasses = 8;
      const zip_stat_t& entry = find(name);
      const auto size = static_cast<int64_t>(entry.size);
      if (!stream->whole && stream->cursor.bytes_read / kMostPasses > size)
        stream->whole = map(name, size, DType::uint8, true);
      if (!stream->whole) return read_at(name, entry, stream->cursor, offset, out, bytes);
      if (offset + bytes > size) fail_damaged(name, "it ends early");
      std::memcpy(out, stream->whole.get() + offset, bytes);
    };
  }

 private:
  struct Cursor {
    ZipFile file{nullptr, &zip_fclose};
    int64_t position = 0;
    int64_t bytes_read = 0;  // in all passes
  };
  struct Stream {
    Cursor cursor;
    Bytes whole;  // instead, once that has gone back too often
  };

  [[noreturn]] void fail_damaged(const std::string& name, std::string_view reason) const {
    fail<CorruptError>("{} is damaged: {}; restore it from a copy", quote(path_of(name)), reason);
  }

  void index_entries() {
    const int64_t count = zip_get_num_entries(archive_.get(), 0);
    if (std::cmp_greater(count, 4 * format::kMaxTreeEntries))
      fail_damaged("", "it has too many entries");
    for (int64_t i = 0; i < count; ++i) {
      zip_stat_t entry;
      if (zip_stat_index(archive_.get(), i, ZIP_FL_ENC_RAW, &entry) != 0)
        fail_damaged("", zip_strerror(archive_.get()));
      if (entry.size > format::kMaxTensorBytes) fail_damaged(entry.name, "its size is wrong");
      if (const std::string_view why = format::zip_name_objection(entry.name); !why.empty())
        fail<CorruptError>("{} is refused: its entry {} {}", quote(path_), quote(entry.name), why);
      if (!entries_.emplace(entry.name, entry).second) fail_damaged(entry.name, "it appears twice");
    }
  }

  const zip_stat_t& find(const std::string& name) const {
    const auto found = entries_.find(name);
    if (found == entries_.end())
      fail<CorruptError>("{} is missing; restore the archive from a copy", quote(path_of(name)));
    return found->second;
  }

  void charge(const std::string& name, const zip_stat_t& entry, int64_t& budget) const {
    budget -= static_cast<int64_t>(entry.size);
    if (budget < 0) {
      fail<UnsupportedError>(
          "{} takes the archive past the limit of {} times its size, or past this machine's "
          "memory; unzip it and load the folder",
          quote(path_of(name)), format::kMaxInflationRatio);
    }
  }

  ZipFile open(const std::string& name, const zip_stat_t& entry) const {
    ZipFile file(zip_fopen_index(archive_.get(), entry.index, 0), &zip_fclose);
    if (!file) fail_damaged(name, zip_strerror(archive_.get()));
    return file;
  }

  void extract(const std::string& name, const zip_stat_t& entry, void* out) const {
    Cursor cursor;
    read_at(name, entry, cursor, 0, out, static_cast<int64_t>(entry.size));
  }

  void read_on(const std::string& name, Cursor& cursor, void* out, int64_t bytes) const {
    constexpr int64_t kMostBytesAtOnce = 1 << 30;  // zlib counts in 32 bits
    for (int64_t done = 0; done < bytes;) {
      zip_file_t* file = cursor.file.get();
      const int64_t count =
          zip_fread(file, static_cast<char*>(out) + done, std::min(kMostBytesAtOnce, bytes - done));
      if (count <= 0) fail_damaged(name, count < 0 ? zip_file_strerror(file) : "it ends early");
      done += count;
    }
    cursor.position += bytes;
    cursor.bytes_read += bytes;
  }

  void read_at(const std::string& name, const zip_stat_t& entry, Cursor& cursor, int64_t offset,
               void* out, int64_t bytes) const {
    constexpr int64_t kSkipBytes = 1 << 20;
    if (!cursor.file || offset < cursor.position)
      cursor = {open(name, entry), 0, cursor.bytes_read};
    // A short gap is read, not skipped, so that it counts towards the CRC.
    if (offset - cursor.position > kSkipBytes && entry.comp_method == ZIP_CM_STORE &&
        zip_fseek(cursor.file.get(), offset, SEEK_SET) == 0)
      cursor.position = offset;
    for (std::string gap; cursor.position < offset; os::check_interrupt()) {
      gap.resize(std::min(kSkipBytes, offset - cursor.position));
      read_on(name, cursor, gap.data(), std::ssize(gap));
    }
    read_on(name, cursor, out, bytes);
    if (std::cmp_less(cursor.position, entry.size)) return;
    // libzip checks the CRC when a read meets the end.
    char beyond = 0;
    if (zip_fread(cursor.file.get(), &beyond, 1) != 0)
      fail_damaged(name, "its size or CRC is wrong");
    cursor.file.reset();
  }

  // The mapping, as a seekable libzip source.
  static zip_int64_t serve(void* context, void* data, zip_uint64_t length,
                           zip_source_cmd_t command) {
    auto& self = *static_cast<ArchiveSource*>(context);
    switch (command) {
      case ZIP_SOURCE_READ: {
        const auto count =
            static_cast<int64_t>(std::min<uint64_t>(length, self.size_ - self.position_));
        std::memcpy(data, self.mapping_.get() + self.position_, count);
        self.last_read_at_ = std::exchange(self.position_, self.position_ + count);
        return count;
      }
      case ZIP_SOURCE_SEEK: {
        const int64_t position =
            zip_source_seek_compute_offset(self.position_, self.size_, data, length, &self.error_);
        if (position >= 0) self.position_ = position;
        return position < 0 ? -1 : 0;
      }
      case ZIP_SOURCE_TELL: return self.position_;
      case ZIP_SOURCE_STAT: {
        auto* stat = static_cast<zip_stat_t*>(data);
        zip_stat_init(stat);
        stat->size = self.size_;
        stat->valid = ZIP_STAT_SIZE;
        return sizeof(*stat);
      }
      case ZIP_SOURCE_ERROR: return zip_error_to_data(&self.error_, data, length);
      case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_SEEKABLE;
      default: return 0;
    }
  }

  std::string path_;
  int64_t size_;
  Bytes mapping_;
  int64_t stream_budget_;
  int64_t copy_budget_;
  int64_t position_ = 0;
  int64_t last_read_at_ = 0;
  zip_error_t error_{};
  std::unique_ptr<zip_t, decltype(&zip_discard)> archive_{nullptr, &zip_discard};
  std::map<std::string, zip_stat_t> entries_;
};

}  // namespace

std::unique_ptr<Archive> archive_source(const os::File& file) {
  return std::make_unique<ArchiveSource>(file);
}

}  // namespace tdstore::core
