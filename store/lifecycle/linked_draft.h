// A draft of a store that has the same rows under other keys. It shares the old store's files.
#pragma once

#include "store/rows/session.h"
#include "store/schema/key_edits.h"

namespace tdstore::core {

struct KeyEdit {
  EditedSchema keys;
  format::Manifest manifest{};
  const Rows* example = nullptr;  // one row of the added leaves
  bool has_explicit_episodes = false;
};

// Builds the draft and swaps it in. The caller keeps other handles out.
void publish_key_edit(Session& session, FlushLock& lock, const KeyEdit& edit);

}  // namespace tdstore::core
