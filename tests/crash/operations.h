// The model's operations, and the two that only the crash tests have.
#pragma once

#include <string>

#include "tests/model/operations.h"

namespace tdstore::testing::op {

// Another process does `operations` on a handle of its own. It is killed after them, or, if `step`
// is given, at the `occurrence`th such step of the last one, which then must have no effect.
Operation killed(const Operations& operations, const std::string& step = "", int occurrence = 1);

// Recovery must then find `values`, up to the id `head`.
Operation reboot(int64_t head, const Values& values);

}  // namespace tdstore::testing::op
