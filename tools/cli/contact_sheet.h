// show --png: image keys as one picture.
#pragma once

#include "tools/cli/commands.h"

namespace tdstore::cli {

inline constexpr int64_t kSheetRows = 32;  // unless others are chosen

// Each key is a block of cells, one for each row and labelled with its position. A cell holds the
// row's frames side by side.
void write_contact_sheet(convert::Source& source, const convert::RowList& rows,
                         const Arguments& arguments);

}  // namespace tdstore::cli
