// Checking every file and every flushed row. It changes nothing, and runs beside writers.
#pragma once

#include "store/rows/session.h"

namespace tdstore::core {

VerifyReport verify(Session& session, const Progress& progress);

}  // namespace tdstore::core
