// A locked TensorDict has only locked children, and each child counts its locked parents.

#include "store/torch/contents.h"

namespace tdstore {
namespace {

void lock_tree(Contents& node) {
  if (node.is_locked) return;
  node.is_locked = true;
  for (const Value& value : *node.values) {
    if (value.nested() == nullptr) continue;
    ++contents_of(*value.nested()).locked_parents;
    lock_tree(contents_of(*value.nested()));
  }
}

void unlock_tree(Contents& node, std::vector<Contents*>& unlocked) {
  const bool was_locked = std::exchange(node.is_locked, false);
  if (was_locked) unlocked.push_back(&node);
  for (const Value& value : *node.values) {
    if (value.nested() == nullptr) continue;
    if (was_locked) --contents_of(*value.nested()).locked_parents;
    unlock_tree(contents_of(*value.nested()), unlocked);
  }
}

}  // namespace

void check_unlocked(const TensorDict& td, const Trail& trail) {
  const Contents& node = contents_of(td);
  if (node.is_locked) {
    fail<LockedError>(
        "cannot change {} while locked; write in place, as set_ does, or unlock_() first",
        trail.text());
  }
  for (size_t i = 0; node.is_stack() && i < node.size(); ++i) check_unlocked(node.member(i), trail);
}

TensorDict keeping_lock(const TensorDict& source, TensorDict result) {
  if (source.is_locked()) result.lock_();
  return result;
}

TensorDict& TensorDict::lock_() {
  lock_tree(*contents_);
  return *this;
}

TensorDict& TensorDict::unlock_() {
  std::vector<Contents*> unlocked;
  unlock_tree(*contents_, unlocked);
  for (const Contents* node : unlocked) {
    if (node->locked_parents == 0) continue;
    for (Contents* again : unlocked) lock_tree(*again);
    fail<LockedError>(
        "this TensorDict, or one inside it, is part of another that is locked; unlock that one, or "
        "take a copy()");
  }
  return *this;
}

bool TensorDict::is_locked() const {
  if (contents_->is_locked || !contents_->is_stack()) return contents_->is_locked;
  return std::ranges::all_of(*contents_->values,
                             [](const Value& member) { return member.nested()->is_locked(); });
}

}  // namespace tdstore
