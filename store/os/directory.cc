#include "store/os/directory.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>

#include "format/text.h"
#include "store/os/syscall.h"
#include "store/os/waiting.h"

namespace tdstore::os {
namespace {

// The f_type of each filesystem that several machines can mount.
constexpr auto kNetworkTypes = std::to_array<uint32_t>({
    0x6969,      // NFS
    0x517B,      // SMB
    0xFF534D42,  // CIFS
    0xFE534D42,  // SMB2
    0x00C36400,  // Ceph
    0x01021997,  // 9P, which gVisor also reports
    0x5346414F,  // AFS
    0x6B414653,  // kAFS
    0x0BD00BD0,  // Lustre
    0x47504653,  // GPFS
    0x19830326,  // BeeGFS
    0x18031977,  // WekaFS
    0xAAD7AAEA,  // PanFS
    0x20030528,  // OrangeFS
    0x01161970,  // GFS2
    0x7461636F,  // OCFS2
    0x786F4256,  // VirtualBox's shared folders
    0x65735546,  // FUSE
});

[[noreturn]] void fail_missing(const std::string& path) {
  fail<CorruptError>("{} is missing; restore it from a copy", quote(path));
}

struct statfs filesystem_of(const File& file) {
  struct statfs info{};
  if (call(Call::stat, file.path(), -1, [&] { return ::fstatfs(file.descriptor(), &info); }) != 0)
    fail_call("look at", file.path());
  return info;
}

}  // namespace

Directory Directory::find_at(int parent, const char* name, std::string path) {
  const int descriptor = call(Call::open, path, -1, [&] {
    return ::openat(parent, name, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  });
  if (descriptor >= 0) return Directory(File(descriptor, std::move(path)));
  if (errno != ENOENT && errno != ENOTDIR) fail_call("open", path);
  return {};
}

Directory Directory::find(const Path& path) { return find_at(AT_FDCWD, path.c_str(), path); }

Directory Directory::open(const Path& path) {
  Directory directory = find(path);
  if (!directory) fail_call("open", path.native());
  return directory;
}

std::string Directory::path_of(const std::string& name) const {
  return name.empty() ? path() : (path() == "/" ? "" : path()) + "/" + name;
}

bool Directory::is_at(const Path& path) const {
  const std::optional<Status> there = os::status(path);
  return there && there->id == file_.status().id;
}

std::optional<int64_t> Directory::free_bytes() const {
  const struct statfs info = filesystem_of(file_);
  if (info.f_blocks == 0) return std::nullopt;
  // Not f_bfree, even for root: on ext4 that counts blocks which nobody may have.
  return static_cast<int64_t>(info.f_bavail) * info.f_bsize;
}

bool Directory::is_on_network() const {
  if (Faults* hook = faults.load(); hook != nullptr && hook->pretend_network()) return true;
  return std::ranges::find(kNetworkTypes, static_cast<uint32_t>(filesystem_of(file_).f_type)) !=
         kNetworkTypes.end();
}

bool Directory::is_in_overlay() const {
  return filesystem_of(file_).f_type == OVERLAYFS_SUPER_MAGIC;
}

uint64_t Directory::filesystem_id() const {
  const uint64_t device = file_.status().device;
  return device >> 32 != 0 ? device : std::bit_cast<uint64_t>(filesystem_of(file_).f_fsid);
}

Directory Directory::find_directory(const std::string& name) const {
  return find_at(file_.descriptor(), name.empty() ? "." : name.c_str(), path_of(name));
}

Directory Directory::open_directory(const std::string& name) const {
  Directory directory = find_directory(name);
  if (!directory) fail_missing(path_of(name));
  return directory;
}

File Directory::find_file(const std::string& name, bool writable, int64_t* size) const {
  // O_NONBLOCK keeps a FIFO from hanging the open.
  const int flags = O_CLOEXEC | O_NONBLOCK | (writable ? O_RDWR | O_NOFOLLOW : O_RDONLY);
  std::string path = path_of(name);
  const int descriptor =
      call(Call::open, path, -1, [&] { return ::openat(file_.descriptor(), name.c_str(), flags); });
  if (descriptor < 0) {
    if (errno == ENOENT || errno == ENOTDIR || errno == ENAMETOOLONG) return {};
    fail_call(errno == ELOOP && writable ? "write through the symbolic link" : "open", path);
  }
  File file(descriptor, std::move(path));
  // FUSE would otherwise give the size that it saw up to a second ago, before another machine
  // wrote.
  const std::optional<Status> found =
      status_at(descriptor, "", AT_EMPTY_PATH | AT_STATX_FORCE_SYNC, file.path());
  if (!found) fail_call("look at", file.path());
  const Status& status = *found;
  if (!status.is_file) fail<CorruptError>("{} is not a regular file", quote(file.path()));
  if (size != nullptr) *size = status.size;
  return file;
}

File Directory::open_file(const std::string& name, bool writable, int64_t* size) const {
  File file = find_file(name, writable, size);
  if (!file) fail_missing(path_of(name));
  return file;
}

std::optional<Status> Directory::status(const std::string& name, bool follow_links) const {
  return status_at(file_.descriptor(), name.c_str(), follow_links ? 0 : AT_SYMLINK_NOFOLLOW,
                   path_of(name));
}

std::vector<std::string> Directory::list() const {
  dirent** entries = nullptr;
  const int count = call(Call::list, path(), -1, [&] {
    return ::scandirat(file_.descriptor(), ".", &entries, nullptr, nullptr);
  });
  if (count < 0) fail_call("list", path());
  std::vector<std::string> names;
  for (int i = 0; i < count; ++i) {
    const std::string_view name = entries[i]->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
    std::free(entries[i]);
  }
  std::free(static_cast<void*>(entries));
  std::ranges::sort(names);
  return names;
}

File Directory::create_file(const std::string& name) const {
  std::string path = path_of(name);
  const int descriptor = call(Call::create, path, -1, [&] {
    return ::openat(file_.descriptor(), name.c_str(), O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
  });
  if (descriptor < 0) fail_call("create", path);
  return {descriptor, std::move(path)};
}

void Directory::make_directory(const std::string& name) const {
  const std::string path = path_of(name);
  if (call(Call::make_directory, path, -1,
           [&] { return ::mkdirat(file_.descriptor(), name.c_str(), 0777); }) != 0 &&
      errno != EEXIST) {
    fail_call("create", path);
  }
}

void Directory::remove(const std::string& name) const {
  const std::optional<Status> found = status(name, false);
  if (!found) return;
  if (const Directory inner = found->is_directory ? find_directory(name) : Directory()) {
    for (const std::string& child : inner.list()) inner.remove(child);
  }
  const std::string path = path_of(name);
  if (call(Call::remove, path, -1,
           [&] {
             return ::unlinkat(file_.descriptor(), name.c_str(),
                               found->is_directory ? AT_REMOVEDIR : 0);
           }) != 0 &&
      errno != ENOENT) {
    fail_call("remove", path);
  }
}

void Directory::remove_if_empty(const std::string& name) const {
  call(Call::remove, path_of(name), -1,
       [&] { return ::unlinkat(file_.descriptor(), name.c_str(), AT_REMOVEDIR); });
}

void Directory::rename(const std::string& name, const Directory& target,
                       const std::string& new_name) const {
  const std::string path = target.path_of(new_name);
  if (call(Call::rename, path, -1, [&] {
        return ::renameat(file_.descriptor(), name.c_str(), target.file_.descriptor(),
                          new_name.c_str());
      }) != 0) {
    fail_call("rename onto", path);
  }
}

bool Directory::exchange(const std::string& name, const Directory& target,
                         const std::string& other) const {
  const std::string path = target.path_of(other);
  if (call(Call::rename, path, -1, [&] {
        return ::renameat2(file_.descriptor(), name.c_str(), target.file_.descriptor(),
                           other.c_str(), RENAME_EXCHANGE);
      }) == 0) {
    return true;
  }
  if (errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP) return false;
  if (errno == EXDEV && is_in_overlay()) {
    throw IoError(EXDEV,
                  fmt::format("cannot replace {}, because it is part of a container's image, whose "
                              "folders cannot be renamed; remove it first, or work on a copy of it",
                              quote(path)));
  }
  fail_call(errno == EBUSY || errno == EXDEV ? "replace a mount point (use a folder inside it)"
                                             : "replace",
            path);
}

void Directory::replace_file(const std::string& name, std::string_view text,
                             const Directory& scratch, const std::string& scratch_name,
                             bool sync) const {
  scratch.remove(scratch_name);
  const File file = scratch.create_file(scratch_name);
  file.write(0, text.data(), std::ssize(text));
  if (sync) file.sync();
  scratch.rename(scratch_name, *this, name);
}

void Directory::copy_permissions(const Status& from) const {
  // Best effort: some filesystems have none.
  ::fchmod(file_.descriptor(), from.permissions);
}

void Directory::sync() const {
  before_long_work();
  // EINVAL: the filesystem cannot sync a directory, so there is nothing more to do.
  if (call(Call::sync, path(), file_.descriptor(), [&] { return ::fsync(file_.descriptor()); }) !=
          0 &&
      errno != EINVAL) {
    fail_call("sync", path());
  }
}

Path resolve(const Path& path) {
  if (path.empty() || path.native().find('\0') != std::string::npos) {
    fail<ArgumentError>("{} is not a path", quote(path.native()));
  }
  std::error_code error;
  Path resolved = std::filesystem::absolute(path, error);
  if (!error) resolved = std::filesystem::weakly_canonical(resolved, error);
  if (error) {
    errno = error.value();
    fail_call("find", path.native());
  }
  return resolved.has_filename() ? resolved : resolved.parent_path();
}

std::optional<Status> status(const Path& path) {
  return status_at(AT_FDCWD, path.c_str(), 0, path);
}

bool is_working_directory(const Path& path) {
  std::error_code unknown;
  return std::filesystem::equivalent(path, ".", unknown);
}

Directory make_directories(const Path& path, bool sync) {
  if (Directory directory = Directory::find(path)) {
    try {
      // Whoever made it may have died before its own sync.
      if (sync) Directory::open(path.parent_path()).sync();
    } catch (const IoError& error) {
      if (error.code != EACCES && error.code != EPERM && error.code != EROFS) throw;
    }
    return directory;
  }
  const Directory parent = make_directories(path.parent_path(), sync);
  parent.make_directory(path.filename());
  if (sync) parent.sync();
  return Directory::open(path);
}

}  // namespace tdstore::os
