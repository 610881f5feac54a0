// Reads that leave frames encoded, for a GPU or another machine to decode.
#pragma once

#include "store/schema/table.h"

namespace tdstore::core {

// The same keys, of which those that `decode` leaves out are values with one item for each frame.
std::shared_ptr<const Selection> with_decoding(std::shared_ptr<const Selection> keys,
                                               Decode decode);

}  // namespace tdstore::core
