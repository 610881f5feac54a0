#include "store/os/file.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <boost/interprocess/mapped_region.hpp>
#include <cstddef>
#include <cstring>

#include "format/checksum.h"
#include "format/text.h"
#include "store/os/syscall.h"
#include "store/os/waiting.h"

namespace tdstore::os {
namespace {

namespace ipc = boost::interprocess;

// Boost's file_mapping opens by path and without close-on-exec, so it is given our descriptor.
struct Mappable {
  ipc::mapping_handle_t get_mapping_handle() const { return {descriptor, false}; }
  int descriptor;
};

bool is_unsupported(int error) {
  constexpr int kKernelsOwn = 524;  // ENOTSUPP, which some versions of Lustre let out
  return error == EOPNOTSUPP || error == ENOSYS || error == kKernelsOwn;
}

// STATX_MNT_ID and stx_mnt_id, which headers from before Linux 5.8 lack. The wheel is built with
// such headers, and must still see mounts on a newer kernel.
constexpr uint32_t kWantMountId = 0x1000;
uint64_t mount_id(const struct statx& info) {
  constexpr size_t kOffset = 0x90;
#ifdef STATX_MNT_ID
  static_assert(kWantMountId == STATX_MNT_ID && kOffset == offsetof(struct statx, stx_mnt_id));
#endif
  uint64_t id = 0;
  if ((info.stx_mask & kWantMountId) != 0)
    std::memcpy(&id, reinterpret_cast<const std::byte*>(&info) + kOffset, sizeof(id));
  return id;
}

}  // namespace

std::optional<Status> status_at(int directory, const char* name, int flags,
                                const std::string& path) {
  struct statx info{};
  if (call(Call::stat, path, -1, [&] {
        return ::statx(directory, name, flags, STATX_BASIC_STATS | STATX_BTIME | kWantMountId,
                       &info);
      }) != 0) {
    if (errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG) return std::nullopt;
    fail_call("look at", path);
  }
  if ((info.stx_mask & STATX_BTIME) == 0) info.stx_btime = {};
  // Inodes are reused, which the birth time shows. Device numbers can change with each mount.
  const uint64_t device = uint64_t{info.stx_dev_major} << 32 | info.stx_dev_minor;
  const std::array<uint64_t, 4> identity{info.stx_btime.tv_sec != 0 ? 0 : device, info.stx_ino,
                                         static_cast<uint64_t>(info.stx_btime.tv_sec),
                                         info.stx_btime.tv_nsec};
  return Status{.size = static_cast<int64_t>(info.stx_size),
                .disk_bytes = static_cast<int64_t>(info.stx_blocks * 512),
                .modified_us = info.stx_mtime.tv_sec * 1'000'000 + info.stx_mtime.tv_nsec / 1000,
                .born_us = info.stx_btime.tv_sec * 1'000'000 + info.stx_btime.tv_nsec / 1000,
                .id = format::checksum(identity.data(), sizeof(identity)),
                .device = device,
                .mount = mount_id(info),
                .permissions = info.stx_mode & 07777U,
                .is_file = S_ISREG(info.stx_mode),
                .is_directory = S_ISDIR(info.stx_mode),
                .is_deleted = (info.stx_mask & STATX_NLINK) != 0 && info.stx_nlink == 0};
}

File& File::operator=(File&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  std::swap(path_, other.path_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

Status File::status() const {
  const std::optional<Status> status = status_at(descriptor_, "", AT_EMPTY_PATH, path_);
  if (!status) fail_call("look at", path_);
  return *status;
}

int64_t File::read(int64_t offset, void* out, int64_t bytes) const {
  int64_t done = 0;
  while (done < bytes) {
    const ssize_t count = call(Call::read, path_, descriptor_, [&] {
      return ::pread(descriptor_, static_cast<char*>(out) + done, bytes - done, offset + done);
    });
    if (count < 0) fail_call("read", path_);
    if (count == 0) break;
    done += count;
  }
  return done;
}

std::string File::read_all(int64_t max_bytes) const {
  const int64_t size = status().size;
  if (size > max_bytes)
    fail<CorruptError>("{} has {} bytes, past the limit of {}", quote(path_), size, max_bytes);
  std::string text(size, '\0');
  text.resize(read(0, text.data(), size));
  return text;
}

void File::write(int64_t offset, const void* data, int64_t bytes) const {
  for (int64_t done = 0; done < bytes;) {
    const ssize_t count = call(Call::write, path_, descriptor_, [&] {
      return ::pwrite(descriptor_, static_cast<const char*>(data) + done, bytes - done,
                      offset + done);
    });
    if (count < 0) fail_call("write", path_, bytes - done);
    done += count;
  }
}

void File::expect(int64_t bytes) const { ::fallocate(descriptor_, FALLOC_FL_KEEP_SIZE, 0, bytes); }

void File::allocate(int64_t offset, int64_t bytes) const {
  if (bytes == 0 || call(Call::allocate, path_, descriptor_,
                         [&] { return ::fallocate(descriptor_, 0, offset, bytes); }) == 0)
    return;
  if (!is_unsupported(errno)) fail_call("reserve space for", path_, bytes);
  // Not posix_fallocate, whose emulation also rewrites bytes that are already in the file.
  const std::string zeros(1 << 20, '\0');
  for (int64_t end = status().size; end < offset + bytes; end += std::ssize(zeros)) {
    write(end, zeros.data(), std::min<int64_t>(std::ssize(zeros), offset + bytes - end));
  }
}

void File::release_blocks() const {
  // To the end of the last block, which a shorter range would only zero.
  const int64_t bytes = status().size + (int64_t{2} << 20);
  call(Call::allocate, path_, descriptor_, [&] {
    return ::fallocate(descriptor_, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, 0, bytes);
  });
}

void File::drop_cached(int64_t offset, int64_t bytes) const {
  ::posix_fadvise(descriptor_, offset, bytes, POSIX_FADV_DONTNEED);
}

bool File::try_lock_whole(bool is_exclusive) const {
  const int how = (is_exclusive ? LOCK_EX : LOCK_SH) | LOCK_NB;
  if (call(Call::lock, path_, -1, [&] { return ::flock(descriptor_, how); }) == 0) return true;
  if (errno != EWOULDBLOCK) fail_call("lock", path_);
  return false;
}

void File::touch() const { ::futimens(descriptor_, nullptr); }

void File::start_sync() const {
  before_long_work();
  // Only a hint. Without a WAIT flag it does not consume the errors that sync() must report.
  ::sync_file_range(descriptor_, 0, 0, SYNC_FILE_RANGE_WRITE);
}

void File::sync() const {
  before_long_work();
  const auto sync_data = [&] {
    // fdatasync holds a page's lock while it waits for an earlier write of that page, which stalls
    // whoever appends to it. This wait holds none. It consumes the errors of those writes. Some
    // sandboxes refuse it.
    constexpr unsigned kWait = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WAIT_AFTER;
    const bool lost_a_write = ::sync_file_range(descriptor_, 0, 0, kWait) != 0 &&
                              !is_unsupported(errno) && errno != EPERM && errno != EINVAL;
    return lost_a_write ? -1 : ::fdatasync(descriptor_);
  };
  if (call(Call::sync, path_, descriptor_, sync_data) != 0) fail_call("sync", path_);
}

core::Bytes File::map(Access access, int64_t offset, int64_t bytes) const {
  if (bytes == 0) return nullptr;
  constexpr std::array kModes{ipc::read_only, ipc::read_write, ipc::copy_on_write};
  // Without MAP_NORESERVE a private mapping larger than memory is refused.
  const int options = access == Access::copy_on_write ? MAP_NORESERVE : ipc::default_map_options;
  int error = injected(Call::map, path_, descriptor_);
  if (error == 0) {
    try {
      const auto region = std::make_shared<ipc::mapped_region>(Mappable{descriptor_},
                                                               kModes[static_cast<size_t>(access)],
                                                               offset, bytes, nullptr, options);
      return {region, static_cast<std::byte*>(region->get_address())};
    } catch (const ipc::interprocess_exception& failure) {
      error = failure.get_native_error();
    }
  }
  errno = error;
  fail_call(error == ENOMEM ? "map (raise `ulimit -v`; if that is unlimited, hold fewer views or "
                              "raise vm.max_map_count)"
                            : "map",
            path_);
}

}  // namespace tdstore::os
