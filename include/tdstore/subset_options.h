// The options of subsets and statistics, which the LibTorch API and the engine share.
#pragma once

#include "tdstore/options.h"

namespace tdstore {

struct SubsetOptions {};

struct StatsOptions {};

}  // namespace tdstore
