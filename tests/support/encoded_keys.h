// Keys of every encoded kind, which follow from the value that their row was first written with.
#pragma once

#include <string>
#include <vector>

#include "tdstore/core/store.h"

namespace tdstore::testing {

// "origin" (that value), "frames" (its own frame and the next's, shared and compressed), "tokens"
// (ragged), "text" and "camera" (two JPEG frames, shared likewise). An origin of 0 stands for a row
// of zeros.
class EncodedKeys {
 public:
  // The first release knows no JPEG.
  static inline bool has_camera = true;

  explicit EncodedKeys(std::vector<int64_t> origins);

  static Encodings encodings();
  // Borrows from the object. For `one_row` there must be just one.
  void add_to(std::vector<core::Field>& fields, bool one_row) const;
  // Throws std::logic_error unless each row's keys agree. Passes a batch without them.
  static void check(const core::Batch& batch);

 private:
  std::vector<int64_t> origins_, token_sizes_, text_sizes_;
  std::string frames_, tokens_, text_, camera_;
  Shape shape_, frames_shape_, camera_shape_;
};

}  // namespace tdstore::testing
