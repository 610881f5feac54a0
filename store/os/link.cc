#include "store/os/link.h"

#include <unistd.h>

#include "store/os/syscall.h"

namespace tdstore::os {

bool link_file(const Directory& folder, const std::string& name, const Directory& target,
               const std::string& new_name) {
  const std::string path = folder.path_of(name);
  if (call(Call::create, path, -1, [&] {
        return ::linkat(folder.file().descriptor(), name.c_str(), target.file().descriptor(),
                        new_name.c_str(), 0);
      }) == 0) {
    return true;
  }
  for (const int refusal : {EPERM, EOPNOTSUPP, ENOSYS, EMLINK, EXDEV}) {
    if (errno == refusal) return false;
  }
  fail_call("make a hard link to", path);
}

}  // namespace tdstore::os
