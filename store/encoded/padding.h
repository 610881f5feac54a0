// Padding: of ragged keys to one shape, and of slices to one width.
#pragma once

#include "tdstore/core/batch.h"
#include "tdstore/sampling.h"

namespace tdstore::core {

// Makes each ragged key dense, with zeros up to the batch's largest sizes, and gives it a mask of
// the same shape under "masks".
Batch pad_ragged(Batch batch);

// Whether a batch of these slices has a mask.
bool can_have_padding(const SliceOptions& slices);

// `steps` has the rows of one slice, with -1 for padding. This replaces each -1 by the row to copy
// there: the nearest row before it, or `first` if there is none.
void repeat_nearest_step(std::span<int64_t> steps, int64_t first);

}  // namespace tdstore::core
