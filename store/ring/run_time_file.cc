#include "store/ring/run_time_file.h"

#include "format/checksum.h"
#include "store/os/process.h"
#include "store/ring/first_layout.h"

namespace tdstore::core {

void RunTimeFile::map(const os::File& file, os::Access access) {
  const os::Status status = file.status();
  const auto stamp_with = [&](uint64_t filesystem) {
    const std::array<uint64_t, 3> where{home_.directory_id, status.id, filesystem};
    return static_cast<int64_t>(
        format::checksum(home_.machine.boot_id, format::checksum(where.data(), sizeof(where))) &
        Word::kMask);
  };
  stamp_ = stamp_with(status.device);
  // A restarted container has the same files on a device with another number. Two mounts of one
  // network folder would pass for that too, though each has a cache of its own.
  if (status.born_us != 0 && !home_.is_on_network)
    place_ = stamp_with(home_.folder.filesystem_id());
  mapping_ = file.map(access, 0, LiveState::kFileBytes);
}

bool RunTimeFile::is_from_here() const {
  return file().stamp.get() == stamp_ ||
         (file().layout.get() == kLiveLayout && file().place.get() == place_);
}

os::File RunTimeFile::map_for_reading() {
  os::File file = home_.folder.find_file(format::kLiveFile);
  if (file && file.status().size >= LiveState::kFileBytes) map(file, os::Access::read);
  return file;
}

void RunTimeFile::map_for_writing() {
  os::File file = home_.folder.find_file(format::kLiveFile, true);
  if (!file) file = home_.folder.create_file(format::kLiveFile);
  file.allocate(0, LiveState::kFileBytes);
  map(file, os::Access::write);
}

// Writers may be flushing, so the commit record is read between two looks at the file's sequence.
RunTimeFile::Look RunTimeFile::look() {
  if (!home_.options.writable && home_.root.is_in_overlay())
    in_overlay_ = InOverlay{.commit_identity = commit_file_.locks().file().status().id};
  os::File opened = map_for_reading();
  if (in_overlay_ && mapping_) in_overlay_ = InOverlay{std::move(opened), progress_of(file())};
  if (!mapping_) return {commit_file_.read()};
  seen_ = {file().epoch.get(), file().layout.get()};
  const bool is_stamped = seen_.first != 0 && is_from_here();
  // No writer of the first release can be attached beside this handle, so a copy stays right.
  saw_first_layout_ = read_first_layout(file(), own_);
  LiveState& found = saw_first_layout_ ? own_ : file();
  const int64_t earlier_sequence = found.sequence.get();
  Look look{commit_file_.read()};
  look.is_of_another_release = is_stamped && file().layout.is_sound() &&
                               !has_first_layout(file()) && file().layout.get() != kLiveLayout;
  const bool is_sound = saw_first_layout_ || found.is_sound();
  if (!is_sound || found.generation.get() != look.commit.generation) return look;
  look.hints = {found.in_use.get() != 0, found.sequence.get(), found.head.get()};
  look.is_believable = is_stamped && earlier_sequence <= look.commit.sequence &&
                       look.commit.sequence <= look.hints->sequence + 1;
  return look;
}

void RunTimeFile::follow(bool has_writers) {
  if (saw_first_layout_) return;
  if (in_overlay_ && !has_writers) {
    in_overlay_->is_believable = true;
  } else {
    believed_ = &file();
  }
}

void RunTimeFile::join(bool is_alone, bool has_locks) {
  map_for_writing();
  if (saw_first_layout_) write_own_state();
  LiveState& shared = file();
  const bool is_same_namespace = shared.pid_namespace == home_.machine.pid_namespace;
  if (is_alone && (has_locks || !is_same_namespace)) {
    shared.reset_locks(home_.machine.pid_namespace);
  } else if (!is_same_namespace) {
    home_.fail_elsewhere("in another container");
  }
  // The first release knows only the stamp, and must find that this file is from here.
  shared.stamp.set(stamp_);
  shared.place.set(place_.value_or(0));
  believed_ = &shared;
}

void RunTimeFile::start_from(const Commit& commit) {
  believed_ = nullptr;
  if (in_overlay_) in_overlay_->is_believable = false;
  has_recovered_ = commit.dirty != 0;
  own_.epoch.set(0);
  for (Word& word : own_.words()) word.set(0);
  own_.generation.set(commit.generation);
  own_.closed_at_us.set(commit.directory_id == home_.directory_id ? commit.time_us : 0);
  own_.revision.set(2 * home_.manifest.revision);
  own_.base.set(commit.window.base);
  own_.tail.set(commit.window.tail);
  own_.head.set(commit.window.head);
  own_.adopt(commit);
  if (home_.is_foreign()) own_.flushed_head.set(0);  // its rows have no checksums
}

bool RunTimeFile::keep_only(IdRange kept) {
  if (&state() != &own_) return false;
  if (kept.size() == 0) own_.base.set(kept.start);
  own_.tail.set(kept.start);
  own_.head.set(kept.stop);
  own_.flushed_head.set(kept.stop);
  return true;
}

void RunTimeFile::make_void() {
  map_for_writing();
  file().epoch.set_before_writing(0);
}

// The layout changes last, by one store. A writer that dies while it takes over the first release's
// state therefore leaves that state as it was.
void RunTimeFile::write_own_state() {
  const std::span<Word> own = own_.words();
  for (size_t i = 0; Word & word : file().words()) word.set(own[i++].get());
  file().reset_locks(home_.machine.pid_namespace);
  os::step("open: before the layout");
  file().layout.set_before_writing(kLiveLayout);
}

void RunTimeFile::share_own_state() {
  write_own_state();
  file().place.set(place_.value_or(0));
  file().stamp.set(stamp_);
  os::step("open: before the epoch");
  file().epoch.set(static_cast<int64_t>(os::entropy() & Word::kMask) | 1);
  believed_ = &file();
}

void RunTimeFile::mark_in_use() { file().in_use.set(1); }

void RunTimeFile::mark_unused(bool reset_locks) {
  file().in_use.set(0);
  if (reset_locks) file().reset_locks(file().pid_namespace);
  // Otherwise an incremental backup would keep its copy from when the store was in use.
  if (const os::File live = home_.folder.find_file(format::kLiveFile, true)) live.touch();
}

RunTimeFile::Progress RunTimeFile::progress_of(const LiveState& state) {
  return {state.epoch.get(), state.layout.get(), state.sequence.get(),
          state.tail.get(),  state.head.get(),   state.undo_end.get()};
}

// The files of a container's image lie in a lower layer of an overlay, and the first writer makes
// the kernel copy them up. A reader's mappings then stay on the old files, while its read() calls
// and later mappings go to the new ones. Returns true if the mapping has changed, which shows that
// it is not of a lower layer.
bool RunTimeFile::check_not_copied_up() const {
  if (in_overlay_->file) {
    LiveState copy;  // NOLINT(*-member-init)
    in_overlay_->file.read(0, &copy, offsetof(LiveState, blocks));
    if (progress_of(file()) != in_overlay_->progress) return true;
    if (progress_of(copy) == in_overlay_->progress) return false;
  } else if (commit_file_.locks().file().status().id == in_overlay_->commit_identity) {
    return false;
  }
  fail<BusyError>(
      "this handle is on the files of {} in a container's image, and a writer has since made the "
      "container's own copy of them; open it again",
      home_.name());
}

LiveState& RunTimeFile::state_if_a_writer_came() {
  if (home_.is_foreign() || home_.options.writable) return own_;
  const std::lock_guard lock(mutex_);
  if (in_overlay_) {
    const bool is_shared = check_not_copied_up();
    if (in_overlay_->is_believable && is_shared) believed_ = &file();
    if (in_overlay_->is_believable) return file();
  }
  if (!mapping_) map_for_reading();
  if (!mapping_) return own_;
  const int64_t epoch = file().epoch.get();
  const int64_t layout = file().layout.get();
  const bool is_stamped = is_from_here();
  if (epoch == 0 || std::pair(epoch, layout) == seen_ || file().epoch.get() != epoch) return own_;
  if (!is_stamped) home_.fail_elsewhere("on another machine");
  if (layout != kLiveLayout) home_.fail_elsewhere("by another release of tdstore");
  believed_ = &file();
  return file();
}

}  // namespace tdstore::core
