// The names that D4RL, Stable-Baselines, d3rlpy and their like give to a trajectory's arrays. The
// engine's own defaults, which are TorchRL's, are in store/schema/key_names.h.
#pragma once

#include <optional>

#include "store/convert/source.h"

namespace tdstore::convert {

// What a key's name says that it holds. An outcome is a reward or an end flag.
enum class Role : uint8_t { none, observation, action, outcome };
Role role_of(const Key& key);

// The flags that end the episodes of a file with these leaves, if the engine would not find them
// all by itself. Each has one value in a row.
std::optional<Keys> usual_end_keys(const std::vector<Leaf>& leaves);

// The leaf that is set in the first row of each episode.
std::optional<size_t> usual_start_flag(const std::vector<Leaf>& leaves);

// The positions at which episodes begin, in order, by a start flag or by a list of the episodes'
// starts, ends or lengths. Empty if the source has none of these.
std::vector<int64_t> usual_starts(Source& source);

// The leaf that numbers each row's episode, if `format` is one in which that counts.
std::optional<size_t> usual_label(const std::vector<Leaf>& leaves, std::string_view format);
// Where its number changes. Empty if a number comes back later, as when episodes are interleaved.
std::vector<int64_t> starts_of_labels(Source& source, size_t label);

// For a source in which no episodes were found: what its keys suggest, to end a message with.
std::string episode_hint(const std::vector<Leaf>& leaves);

}  // namespace tdstore::convert
