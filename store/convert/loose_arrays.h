// Loose arrays are tensors without a batch size, as in a .npz archive. Nothing in such a file says
// how many steps it holds, and people put other arrays beside the steps: a frame rate, each
// episode's return, or the observation that follows the last action.
#pragma once

#include <optional>

#include "store/convert/source.h"

namespace tdstore::convert {

// Whether no group of the tree has a batch size.
bool is_loose(const Node& root);

// The number of steps, if an array has a name that is usual for observations, actions, rewards or
// end flags.
std::optional<int64_t> steps_by_name(const Node& root);
// The same, or else the length that most of the data has.
std::optional<int64_t> steps_of(const Node& root);

// The name under "next" for an array with one more item than there are steps, unless it is taken.
std::optional<Key> next_of(const Key& key, const Keys& taken);
// Of such arrays, names those that are no observations. `steps` is as in "the 10 steps".
void warn_of_guessed_next(const Keys& keys, std::string_view steps,
                          std::vector<std::string>& warnings);

// Gives a loose tree a row for each step. An array with one more item than there are steps becomes
// two: its own key, and the same under "next". Arrays of any other length stay, but are not by row.
void arrange_as_steps(core::Description& found);

// What a store cannot hold of a source whose loose arrays have been arranged as steps.
struct Leftovers {
  Keys keys{};
  Attrs attrs{};  // those that are small
  std::vector<std::string> warnings{};
};
// A key that is among `asked_for` is no leftover, so that an import refuses it.
Leftovers leftovers_of(Source& source, const Keys& asked_for);

}  // namespace tdstore::convert
