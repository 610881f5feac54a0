#include "store/lifecycle/builder.h"

#include "format/file_names.h"
#include "store/lifecycle/attach.h"
#include "store/rows/attrs.h"

namespace tdstore::core {

void keep_handles_out(os::LockFile& commit_file, const Path& path) {
  if (!commit_file.try_lock(kHandlesByte, os::LockFile::Kind::exclusive)) {
    fail<BusyError>(
        "{} cannot be replaced or rebuilt while another handle has it open; close the others first",
        quote(path.native()));
  }
}

Builder::Builder(const Path& destination, const Blueprint& blueprint, Existing existing)
    : draft_(destination, !blueprint.manifest.temporary, blueprint.lock_timeout),
      contents_(inspect_destination(destination)) {
  if (contents_ == Contents::save ||
      (contents_ == Contents::store && existing == Existing::refuse)) {
    throw IoError(EEXIST,
                  fmt::format("{} already holds {}", quote(destination.native()),
                              contents_ == Contents::save
                                  ? "a saved TensorDict; choose another path"
                                  : "a store; pass overwrite=True (--force) to replace it"));
  }
  if (contents_ == Contents::store && existing == Existing::replace) {
    const Home& old =
        old_home_.emplace(Home::of_store(destination, {}, os::Directory::open(destination)));
    const os::Directory& folder = old.folder;
    // No handle can attach to a store that has lost this file.
    if (folder.status(format::kCommitFile))
      keep_handles_out(old_store_.emplace(folder, format::kCommitFile, os::LockFile::Open::write),
                       destination);
    if (old.is_on_network) presence_.emplace(old, [] {}).take_over();
  }
  const os::Directory& root = draft_.directory();
  root.make_directory(format::kStoreFolder);
  write_store_files(root.open_directory(format::kStoreFolder), blueprint);
  session_ = attach(root.path(), {.writable = true});
}

void Builder::set_attrs(const Attrs& attrs) {
  if (!attrs.empty()) change_attrs(session_->ring(), [&](Attrs& copy) { copy = attrs; });
}

void Builder::publish() {
  detach(*session_);
  if (session_->home().is_durable()) draft_.directory().sync();
  session_.reset();
  if (presence_) presence_->check();
  draft_.publish(contents_);
}

Blueprint blueprint_of(Session& source, int64_t first_id) {
  const Home& home = source.home();
  // The new store makes its declarations for itself, as it needs them.
  return {format::without_declarations(home.manifest), source.ring().slots(), first_id,
          home.is_foreign() ? new_generation() : source.ring().generation(),
          home.options.lock_timeout};
}

}  // namespace tdstore::core
