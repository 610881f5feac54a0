// How `info` and `watch` show the names of consumers.
#pragma once

#include "store/tree/description.h"
#include "tools/cli/output.h"

namespace tdstore::cli {

// Such as "2 members, 40 done, 8 held, 16 waiting; waits for reward".
std::string consumer_text(const ConsumerStatus& name);
Json consumers_json(std::span<const ConsumerStatus> names);

}  // namespace tdstore::cli
