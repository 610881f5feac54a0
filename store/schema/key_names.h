// The keys that tdstore looks for when the caller names none. They are TorchRL's.
#pragma once

#include <array>

#include "tdstore/key.h"

namespace tdstore::core {

inline constexpr const char* kDoneName = "done";
inline constexpr const char* kTerminatedName = "terminated";
inline constexpr const char* kTruncatedName = "truncated";
inline constexpr std::array kEndFlagNames{kDoneName, kTerminatedName, kTruncatedName};

// Where a step's flags and reward are looked for, in order: under "next", and then at the root.
inline std::array<Key, 2> usual_groups() { return {Key("next"), Key()}; }

inline Key default_episode_key() { return {"collector", "traj_ids"}; }

}  // namespace tdstore::core
