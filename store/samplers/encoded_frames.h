// Reads whose JPEG and zstd frames stay encoded, for another machine to decode.
//
// Such a batch has the schema that it will have once it is decoded. But a dense key whose frames
// are encoded has `sizes`, as a key of values does, and its entry's `frames` counts those of a
// whole row of the batch.
#pragma once

#include <deque>

#include "store/samplers/policy.h"

namespace tdstore::core {

// For one read.
class EncodedFrames {
 public:
  // Makes the plan copy each frame as a bytes value.
  std::optional<Plan> keep(std::optional<Plan> plan);
  // For the batch that the last plan gave, or a part of.
  Batch describe(Batch batch) const;

 private:
  std::deque<Selection> lines_;
  std::shared_ptr<const Schema> decoded_;
};

// Like draw_batch, with a beta of 1.
Batch draw_encoded(Session& session, Policy& policy, Draws draws, int64_t count);

}  // namespace tdstore::core
