#include "store/lifecycle/shared_folder.h"

#include <cerrno>

#include "format/text.h"
#include "store/os/process.h"

namespace tdstore::core {
namespace {

constexpr std::string_view kSharedPrefix = "tdstore-queue-";

// A folder gets its first file only after its maker has locked it.
void remove_if_unused(const os::Directory& parent, const std::string& name) {
  const os::Directory folder = parent.find_directory(name);
  if (folder && !folder.list().empty() && folder.file().try_lock_whole(true)) parent.remove(name);
}

bool is_shared_name(std::string_view name) {
  return name.starts_with(kSharedPrefix) && name.size() == kSharedPrefix.size() + 16 &&
         name.find_first_not_of("0123456789abcdef", kSharedPrefix.size()) == std::string::npos;
}

}  // namespace

SharedFolder SharedFolder::create() {
  const Path parent_path = os::resolve(std::filesystem::temp_directory_path());
  const os::Directory parent = os::Directory::open(parent_path);
  for (const std::string& name : parent.list()) {
    try {
      if (is_shared_name(name) && parent.status(name, false).value_or(os::Status()).is_directory)
        remove_if_unused(parent, name);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it may be another user's
    }
  }
  const Path path = parent_path / fmt::format("{}{:016x}", kSharedPrefix, os::entropy());
  os::make_directories(path, false).copy_permissions({.permissions = 0700});
  return std::move(find(path).value());
}

std::optional<SharedFolder> SharedFolder::find(const Path& path) {
  if (!is_shared_name(path.filename().native())) return std::nullopt;
  os::Directory folder = os::Directory::find(path);
  if (!folder || !folder.file().try_lock_whole(false) || !folder.is_at(path)) {
    throw IoError(ENOENT,
                  fmt::format("the queue in {} went when its last handle closed; keep one "
                              "open until the others have started, or give the queue a path",
                              quote(path.native())));
  }
  return SharedFolder(path, std::move(folder));
}

void SharedFolder::leave() {
  if (!std::exchange(folder_, {})) return;
  if (const os::Directory parent = os::Directory::find(path_.parent_path()))
    remove_if_unused(parent, path_.filename());
}

}  // namespace tdstore::core
