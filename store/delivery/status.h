// Reports on the names of consumers. They take no lock, so a read-only handle can make them.
#pragma once

#include "store/rows/session.h"

namespace tdstore::core {

std::vector<ConsumerStatus> describe_consumers(Session& session);

}  // namespace tdstore::core
