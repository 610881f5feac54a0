// show --video: the image keys of an episode, side by side in one MP4 file.
#pragma once

#include "tools/cli/commands.h"

namespace tdstore::cli {

// Unless rows are chosen, it takes the newest episode that has ended.
int write_video(const Arguments& arguments);

}  // namespace tdstore::cli
