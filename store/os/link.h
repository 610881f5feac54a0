// Giving a file a second name.
#pragma once

#include <string>

#include "store/os/directory.h"

namespace tdstore::os {

// Makes a hard link, whose name must not exist. False if the filesystem has none, or refuses one.
bool link_file(const Directory& folder, const std::string& name, const Directory& target,
               const std::string& new_name);

}  // namespace tdstore::os
