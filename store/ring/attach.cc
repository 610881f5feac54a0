#include "store/ring/attach.h"

#include "format/file_names.h"
#include "format/limits.h"
#include "store/ring/flush.h"
#include "store/ring/recovery.h"
#include "store/ring/stock_meta.h"
#include "store/ring/undo_log.h"
#include "store/ring/verify.h"
#include "store/ring/write.h"
#include "store/tree/draft.h"

namespace tdstore::core {
namespace {

using LockKind = os::LockFile::Kind;

// Held while a writable handle opens or closes.
class Gate {
 public:
  explicit Gate(const Session& session) : file_(*session.commit_file) {
    for (const os::Deadline deadline(session.options.lock_timeout);
         !file_.try_lock(kGateByte, LockKind::exclusive);) {
      if (!deadline.pause()) {
        fail<LockTimeout>(
            "another process has been opening, recovering or closing {} for {:g} s; wait, or pass "
            "a longer lock_timeout",
            quote(session.path.native()), deadline.elapsed().count());
      }
    }
  }
  Gate(const Gate&) = delete;
  Gate& operator=(const Gate&) = delete;
  ~Gate() { file_.unlock(kGateByte); }

 private:
  os::LockFile& file_;
};

// Releases whose run-time files differ cannot follow each other's writes. Each takes its own byte
// before it looks for others', so of two that come together at least one is refused.
void refuse_other_releases(const Session& session) {
  os::LockFile& locks = *session.commit_file;
  locks.try_lock(layout_byte(kLiveLayout, session.options.writable), LockKind::shared);
  for (const int byte : locks.bytes_held_by_others(kFirstLayoutByte, kFirstWriterNumberByte)) {
    const int layout = (byte - kFirstLayoutByte) / 2;
    if (layout != kLiveLayout && (session.options.writable || byte == layout_byte(layout, true))) {
      fail<BusyError>(
          "{} is open in another release of tdstore; close it there, or use one release in every "
          "process",
          quote(session.path.native()));
    }
  }
}

bool is_stamped_here(const Session& session) {
  return session.live_mapping && session.live().epoch.get() != 0 &&
         session.live().stamp.get() == session.stamp;
}

// After a mere kill, only the run-time file knows of the unflushed rows, which recovery would drop.
void refuse_rows_of_another_release(const Session& session, const Commit& commit) {
  if (commit.dirty == 0 || session.options.salvage || !is_stamped_here(session)) return;
  const Word& layout = session.live().layout;
  if (!layout.is_sound() || layout.get() == kLiveLayout) return;
  fail<UnsupportedError>(
      "another release of tdstore did not close {}; open it for writing with that one and close "
      "it, or remove {} to keep only the flushed rows",
      quote(session.path.native()), quote(session.folder.path_of(format::kLiveFile)));
}

// Reads the commit record between two looks at the run-time file, since writers may be moving both.
bool can_believe_live(const Session& session, Commit& commit) {
  const LiveState* live = session.live_mapping ? &session.live() : nullptr;
  const bool was_stamped = is_stamped_here(session);
  const int64_t earlier_sequence = was_stamped ? live->sequence.get() : 0;
  commit = session.read_commit();
  return was_stamped && live->is_sound() && live->generation.get() == commit.generation &&
         earlier_sequence <= commit.sequence && commit.sequence <= live->sequence.get() + 1;
}

void attach_reader(Session& session) {
  // In this order: a writer stamps the run-time file before it counts as attached.
  const bool has_writers = session.commit_file->is_held_by_others(kWritersByte);
  session.map_live_read_only();
  if (session.live_mapping) session.doubted_epoch = session.live().epoch.get();
  Commit commit;
  if (can_believe_live(session, commit)) {
    session.believed = &session.live();
    try {
      check_pending_update(session);
      return;
    } catch (const CorruptError& error) {
      if (!session.options.salvage || has_writers) throw;
      session.passed_over.push_back({error.what()});
      session.believed = nullptr;
    }
  }
  if (has_writers) fail_elsewhere(session, "on another machine");
  refuse_rows_of_another_release(session, commit);
  recover_in_memory(session, commit);
}

void map_live_for_writing(Session& session) {
  os::File file = session.folder.find_file(format::kLiveFile, true);
  if (!file) file = session.folder.create_file(format::kLiveFile);
  file.allocate(0, LiveState::kFileBytes);
  session.map_live(file, os::Access::write);
}

void reset_live(Session& session, Commit commit, const os::Machine& machine) {
  refuse_rows_of_another_release(session, commit);
  recover_in_memory(session, commit);
  check_files(session, session.window());
  map_live_for_writing(session);
  LiveState& live = session.live();
  live.epoch.set_before_writing(0);
  live.sync_failed.set(0);
  if (commit.dirty != 0) commit = write_recovery(session, commit);
  live.reset_to(commit, session.directory_id);
  live.reset_locks(machine.pid_namespace);
  live.layout.set(kLiveLayout);
  live.stamp.set(session.stamp);
  os::step("open: before the epoch");
  live.epoch.set(static_cast<int64_t>(os::entropy() & Word::kMask) | 1);
}

// Opening for writing, one process at a time:
//  1. If no other writer holds its kernel lock, this one is alone.
//  2. Alone, with a run-time file from this boot and this directory: at most a process has died,
//     so the cursors are right. Only the mutexes are reset.
//  3. Alone otherwise: recover from the commit record, and reset the run-time file from the result.
//  4. Not alone: the others must be on this machine and in this PID namespace.
//  5. Take the kernel lock that says that a writer is attached.
void attach_writer(Session& session, const os::Machine& machine) {
  const Gate gate(session);
  os::LockFile& locks = *session.commit_file;
  const bool is_alone = !locks.is_held_by_others(kWritersByte);
  if (!locks.works()) {
    session.options.warnings->add(
        fmt::format("the filesystem of {} has no locks, so nothing keeps a second machine or "
                    "container from writing it at the same time",
                    quote(session.path.native())));
  }
  session.map_live_read_only();
  Commit commit;
  if (can_believe_live(session, commit)) {
    map_live_for_writing(session);
    const bool is_same_namespace = session.live().pid_namespace == machine.pid_namespace;
    if (is_alone && (locks.works() || !is_same_namespace)) {
      session.live().reset_locks(machine.pid_namespace);
    } else if (!is_same_namespace) {
      fail_elsewhere(session, "in another container");
    } else if (!is_alone && session.is_on_network &&
               session.live().first_writer_pid != os::process_id()) {
      fail_elsewhere(session, fmt::format("by pid {}, on a network filesystem",
                                          session.live().first_writer_pid));
    }
  } else if (is_alone) {
    reset_live(session, commit, machine);
  } else {
    fail_elsewhere(session, "on another machine");
  }
  session.believed = &session.live();
  if (is_alone) {
    session.live().first_writer_pid = os::process_id();
    if (session.is_durable()) {
      sync_if_interrupted(session.path);
      sync_if_interrupted(session.path / format::kStoreFolder);
    }
    if (session.live().sync_failed.get() != 0) rewrite_after_failed_sync(session);
    const FlushLock repair(session);
    if (Table* table = session.table(); table != nullptr && !table->has_index()) {
      KeyIndex::build(session.folder, kFlushScratch, *table->schema(), repair.commit().schema_id);
    }
  }
  session.live().in_use.set(1);
  if (!locks.try_lock(kWritersByte, LockKind::shared))
    fail_elsewhere(session, "by a program that locks it whole");
}

void report_findings(Session& session) {
  if (session.recovery && !session.recovery->dropped.empty()) {
    int64_t dropped = 0;
    for (const IdRange& ids : session.recovery->dropped) dropped += ids.size();
    session.options.warnings->add(
        fmt::format("{} was not closed before a reboot or a copy: kept {} rows, and dropped {} "
                    "that were unflushed, overwritten or damaged",
                    quote(session.path.native()), session.recovery->rows, dropped));
  }
  // A new store has no meta.json yet, and a power loss may have taken that of a dirty one.
  if (session.recovery || session.state().flushed_head.get() == session.state().base.get() ||
      !was_saved_over(session))
    return;
  const std::string meta = quote(session.root.path_of(format::kMetaFile));
  for (const Problem& problem : verify(session, {}).problems) {
    if (!problem.key) continue;
    fail<CorruptError>(
        "another tool has rewritten {}, and {}; `tdstore recover` saves the unchanged rows, and "
        "removing {} leaves a plain directory",
        meta, problem.message, format::kStoreFolder);
  }
  session.options.warnings->add(fmt::format(
      "{} is missing, or another tool has rewritten it; the flushed rows are unchanged", meta));
}

// Null if the store was replaced in the meantime.
std::unique_ptr<Session> try_attach(const Path& path, const SessionOptions& options,
                                    const os::Directory& root) {
  auto session = std::make_unique<Session>(path, options);
  session->root = root.open_directory("");
  session->folder = root.open_directory(format::kStoreFolder);
  const os::Directory& folder = session->folder;
  try {
    session->manifest = read_manifest(folder);
  } catch (const CorruptError&) {
    if (!options.salvage) throw;
  }
  folder.open_file(format::kCommitFile);
  session->commit_file = std::make_shared<os::LockFile>(
      folder, format::kCommitFile,
      options.writable ? os::LockFile::Open::write : os::LockFile::Open::read);
  for (const os::Deadline deadline(options.lock_timeout);
       !session->commit_file->try_lock(kHandlesByte, LockKind::shared);) {
    if (!deadline.pause())
      fail<BusyError>("{} is being rebuilt by another handle; wait, or pass a longer lock_timeout",
                      quote(path.native()));
  }
  if (!root.is_at(root.path())) return nullptr;
  session->commit_file->try_lock(process_byte(os::process_id(), options.writable),
                                 LockKind::shared);
  refuse_other_releases(*session);

  session->undo_file = options.salvage ? folder.find_file(format::kUndoFile)
                                       : folder.open_file(format::kUndoFile, options.writable);
  session->capacity = session->read_commit().window.capacity;
  session->is_on_network = root.is_on_network();
  session->directory_id = root.file().status().id;
  const os::Machine machine = os::this_machine();
  session->boot_id = machine.boot_id;
  if (options.writable) {
    attach_writer(*session, machine);
  } else {
    attach_reader(*session);
  }
  if (!options.salvage) report_findings(*session);
  // Also in a handle that never writes, for the rows of writers that die.
  if (options.writable) start_background_flushes(*session);
  return session;
}

}  // namespace

format::Manifest read_manifest(const os::Directory& folder) {
  const os::File file = folder.open_file(format::kManifestFile);
  return format::parse_file(
      file.path(), [&] { return format::parse_manifest(file.read_all(format::kMaxJsonBytes)); });
}

bool is_store(const Path& path) {
  for (;;) {
    const os::Directory root = find_published(path);
    if (!root) return false;
    if (root.status(format::kStoreFolder)) return true;
    if (root.is_at(root.path())) return false;
  }
}

std::unique_ptr<Session> attach(const Path& path, const SessionOptions& options) {
  os::before_long_work();
  for (;; os::check_interrupt()) {
    if (!is_store(path))
      throw IoError(ENOENT, fmt::format("there is no store at {}; mode \"a\" creates one",
                                        quote(path.native())));
    const os::Directory root = find_published(path);
    if (!root) continue;
    if (options.writable && root.path() != path) {
      const Draft puts_it_back(path, true, options.lock_timeout);
      continue;
    }
    try {
      if (std::unique_ptr<Session> session = try_attach(path, options, root)) return session;
    } catch (const Error&) {
      if (root.is_at(root.path())) throw;
    }
  }
}

void detach(Session& session) {
  session.flusher.stop();
  if (session.is_durable() && session.live().dirty.get() != 0) {
    FlushLock lock(session);
    flush(session, lock);
  }
  // Behind the gate, so that of two handles that close together one finds itself the last.
  const Gate gate(session);
  LiveState& live = session.live();
  // A Store::Lock that outlives its handle still counts as a writer, or its mutex would be reset.
  const bool has_user_lock = session.commit_file.use_count() > 1;
  if (!session.commit_file->is_held_by_others(kWritersByte) && live.write_mutex.try_lock()) {
    {
      const Held held(&live.write_mutex);
      FlushLock lock(session);
      flush_and_mark_clean(session, lock);
    }
    live.in_use.set(0);
    // So that opening and closing a store leaves every byte as it was.
    if (!has_user_lock && session.commit_file->works()) live.reset_locks(live.pid_namespace);
  }
  if (!has_user_lock) session.commit_file->unlock(kWritersByte);
  session.commit_file->unlock(kHandlesByte);
}

}  // namespace tdstore::core
