// A store as a Source, read through its engine.
#pragma once

#include "store/convert/source.h"

namespace tdstore::convert {

// A late key is zeros or empty in a row that is not filled. With `marks_filled`, the source has a
// mask for each under "filled", or under "filled_" if the store has a key of that name, and so on.
std::unique_ptr<Source> open_store(const Path& path, const std::optional<core::Subset>& given,
                                   const SourceOptions& options);

}  // namespace tdstore::convert
