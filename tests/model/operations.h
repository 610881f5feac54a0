// The operations under test, each with its effect on the model.
#pragma once

#include <optional>
#include <string>

#include "tests/model/workspace.h"

namespace tdstore::testing::op {

Operation open(Mode mode = Mode::read_write, std::optional<int64_t> capacity = {});
Operation close();
Operation add(int64_t value);
// These write the values first, first + 1, and so on.
Operation append(int64_t first, int64_t count);
Operation update(const Values& ids, int64_t first);
Operation assign(int64_t position, int64_t first);
Operation allocate(int64_t count);
Operation hide(const Values& ids, bool is_hidden = true);
Operation flush();
Operation clear(bool schema = false);
Operation set_attr(const std::string& name, int64_t value);
Operation resize(std::optional<int64_t> capacity);
Operation add_keys();
// These take the place that the added keys have now. Renaming moves them to the other one.
Operation drop_key(Added place);
Operation rename_key(Added from);
// Copies live rows of the store to its own end. They must be near enough to make one chunk.
Operation extend_from(const Values& ids);
Operation snapshot();
Operation save();

}  // namespace tdstore::testing::op
