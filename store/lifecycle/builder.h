// Making a new store from an old one. The new store is built as a draft and then swapped in, so a
// kill leaves either the old store or the new one.
#pragma once

#include "store/lifecycle/create.h"
#include "store/lifecycle/scan.h"
#include "store/tree/draft.h"

namespace tdstore::core {

class Builder {
 public:
  // What to do if the destination holds a store.
  enum class Existing : uint8_t {
    refuse,
    replace,
    held,  // replace it; the caller has called keep_handles_out()
  };

  Builder(const Path& destination, const Blueprint& blueprint, Existing existing);

  Session& session() { return *session_; }
  void set_attrs(const Attrs& attrs);
  void publish();

 private:
  std::optional<os::LockFile> old_store_;
  Draft draft_;
  Contents contents_;
  // On a network filesystem, these keep other machines away from the store that will be replaced.
  std::optional<Home> old_home_;
  std::optional<Presence> presence_;
  std::unique_ptr<Session> session_;
};

// Takes the handles lock exclusively. Throws BusyError if another handle is attached.
void keep_handles_out(os::LockFile& commit_file, const Path& path);

// For a store like `source`, whose first row will have the id `first_id`.
Blueprint blueprint_of(Session& source, int64_t first_id);

}  // namespace tdstore::core
