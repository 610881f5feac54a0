// Ragged keys as dense ones.
#pragma once

#include "tdstore/core/batch.h"

namespace tdstore::core {

// Makes each ragged key dense, with zeros up to the batch's largest sizes, and gives it a mask of
// the same shape under "masks".
Batch pad_ragged(Batch batch);

}  // namespace tdstore::core
