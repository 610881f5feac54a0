#include "store/lifecycle/attach.h"

#include "format/file_names.h"
#include "store/lifecycle/recovery.h"
#include "store/lifecycle/verify.h"
#include "store/rows/stock_meta.h"
#include "store/tree/draft.h"
#include "store/tree/tree_reader.h"

namespace tdstore::core {
namespace {

using LockKind = os::LockFile::Kind;

// Held while a writable handle opens or closes.
class Gate {
 public:
  explicit Gate(const Ring& ring) : file_(ring.commit_file().locks()) {
    for (const os::Deadline deadline(ring.home().options.lock_timeout);
         !file_.try_lock(kGateByte, LockKind::exclusive);) {
      if (!deadline.pause()) {
        fail<LockTimeout>(
            "another process has been opening, recovering or closing {} for {:g} s; wait, or pass "
            "a longer lock_timeout",
            ring.home().name(), deadline.elapsed().count());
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
// before it looks for the others', so of two that come together at least one is refused.
void refuse_other_releases(const Home& home, os::LockFile& locks) {
  locks.try_lock(layout_byte(kLiveLayout, home.options.writable), LockKind::shared);
  for (const int byte : locks.bytes_held_by_others(kFirstLayoutByte, kFirstWriterNumberByte)) {
    const int layout = (byte - kFirstLayoutByte) / 2;
    if (layout != kLiveLayout && (home.options.writable || byte == layout_byte(layout, true))) {
      fail<BusyError>(
          "{} is open in another release of tdstore; close it there, or use one release in every "
          "process",
          home.name());
    }
  }
}

// After a mere kill, only the run-time file knows of the unflushed rows. Recovery would drop them.
void refuse_rows_of_another_release(const Home& home, const RunTimeFile::Look& look) {
  if (look.commit.dirty == 0 || home.options.salvage || !look.is_of_another_release) return;
  fail<UnsupportedError>(
      "another release of tdstore did not close {}; open it for writing with that one and close "
      "it, or remove {} to keep only the flushed rows",
      home.name(), quote(home.folder.path_of(format::kLiveFile)));
}

Findings attach_reader(Session& session) {
  const Home& home = session.home();
  Ring& ring = session.ring();
  // The lock is tested first, because a writer stamps the run-time file before it takes the lock.
  const bool has_writers = ring.commit_file().locks().is_held_by_others(kWritersByte);
  if (!has_writers && !home.options.salvage) refuse_writers_elsewhere(home);
  RunTimeFile::Look look = ring.run_time_file().look();
  Findings findings;
  if (look.is_believable) {
    ring.run_time_file().follow(has_writers);
    try {
      ring.check_pending_update();
      return findings;
    } catch (const CorruptError& error) {
      if (!home.options.salvage || has_writers) throw;
      findings.passed_over.push_back({error.what()});
    }
  }
  if (has_writers) home.fail_elsewhere("on another machine");
  refuse_rows_of_another_release(home, look);
  findings.recovery = recover_in_memory(session, look);
  return findings;
}

// Finishes whatever the last writers left, before any other writer can attach.
void tidy_after_last_writers(Session& session) {
  const Home& home = session.home();
  if (home.is_durable()) {
    sync_if_interrupted(home.path);
    sync_if_interrupted(home.path / format::kStoreFolder);
  }
  if (session.ring().has_failed_sync()) rewrite_after_failed_sync(session);
  const FlushLock repair(session.ring());
  if (Table* table = session.table(); table != nullptr && !table->has_index())
    KeyIndex::build(home.folder, kFlushScratch, *table->schema(), repair.commit().schema_id);
}

// Opening for writing, one process at a time:
//  1. If no other writer holds its kernel lock, this one is alone. On a network filesystem it must
//     also find no sign of a writer on another machine (ring/presence.h).
//  2. If the run-time file is from this boot and this directory, at most a process has died, so the
//     file is right. A writer that is alone resets only the mutexes. One that is not alone must be
//     in the same PID namespace as the others.
//  3. Otherwise this writer must be alone. It recovers from the commit record, and resets the
//     run-time file from the result.
//  4. Take the kernel lock that says that a writer is attached.
Findings attach_writer(Session& session) {
  const Home& home = session.home();
  Ring& ring = session.ring();
  RunTimeFile& run_time_file = ring.run_time_file();
  os::LockFile& locks = ring.commit_file().locks();
  const Gate gate(ring);
  const bool is_alone = !locks.is_held_by_others(kWritersByte);
  if (home.is_on_network) {
    const Presence& presence = ring.announce_presence();
    if (is_alone) presence.take_over();
    if (is_alone && locks.works()) presence.remove_dead_neighbours();
  }
  if (!locks.works()) {
    home.warn(
        fmt::format("the filesystem of {} has no locks, so only one process may write it at a "
                    "time, and nothing keeps a second one out",
                    home.name()));
  }
  RunTimeFile::Look look = run_time_file.look();
  Findings findings;
  if (look.is_believable) {
    run_time_file.join(is_alone, locks.works());
  } else if (is_alone) {
    refuse_rows_of_another_release(home, look);
    findings.recovery = recover_in_memory(session, look);
    ring.check_files(ring.window());
    run_time_file.make_void();
    if (look.commit.dirty != 0) write_recovery(session, look.commit);
    run_time_file.share_own_state();
  } else {
    home.fail_elsewhere("on another machine");
  }
  if (is_alone) tidy_after_last_writers(session);
  run_time_file.mark_in_use();
  if (!locks.try_lock(kWritersByte, LockKind::shared))
    home.fail_elsewhere("by a program that locks it whole");
  return findings;
}

void report_findings(Session& session) {
  const std::optional<RowReport>& recovery = session.findings().recovery;
  if (recovery && !recovery->dropped.empty()) {
    int64_t dropped = 0;
    for (const IdRange& ids : recovery->dropped) dropped += ids.size();
    session.home().warn(
        fmt::format("{} was not closed before a reboot or a copy: kept {} rows, and dropped {} "
                    "that were unflushed, overwritten or damaged",
                    session.home().name(), recovery->rows, dropped));
  }
  if (recovery && recovery->lost_fills > 0) {
    session.home().warn(fmt::format(
        "{} was not closed before a reboot or a copy, and lost {} fills of late keys that were "
        "unflushed or damaged; fill() those rows again",
        session.home().name(), recovery->lost_fills));
  }
  if (recovery && recovery->rows > 0 && !session.home().manifest.scratch.empty()) {
    session.home().warn(fmt::format(
        "{} was not closed before a reboot or a copy, so its scratch keys, such as {}, are zeros",
        session.home().name(), quote_key(session.home().manifest.scratch.front())));
  }
  // Stock tensordict drops the marker when it saves over the folder. But a new store has no
  // meta.json yet, and a power loss may have taken that of a dirty one.
  if (recovery || session.ring().flushed_head() == session.window().base ||
      has_store_marker(session.home().root))
    return;
  const std::string meta = quote(session.home().root.path_of(format::kMetaFile));
  for (const Problem& problem : verify(session, {}).problems) {
    if (!problem.key) continue;
    fail<CorruptError>(
        "another tool has rewritten {}, and {}; `tdstore recover` saves the unchanged rows, and "
        "removing {} leaves a plain directory",
        meta, problem.message, format::kStoreFolder);
  }
  session.home().warn(fmt::format(
      "{} is missing, or another tool has rewritten it; the flushed rows are unchanged", meta));
}

// Null if the store was replaced in the meantime.
std::unique_ptr<Session> try_attach(const Path& path, const AttachOptions& options,
                                    const os::Directory& root) {
  Home home = Home::of_store(path, options, root);
  try {
    home.manifest = read_manifest(home.folder);
  } catch (const CorruptError&) {
    if (!options.salvage) throw;
    // Stamps check themselves, so a salvage can keep the rows hidden without the manifest.
    if (home.folder.status(format::kHiddenFile))
      home.manifest.features.add(format::Feature::hiding);
  }
  home.folder.open_file(format::kCommitFile);
  auto locks = std::make_shared<os::LockFile>(
      home.folder, format::kCommitFile,
      options.writable ? os::LockFile::Open::write : os::LockFile::Open::read);
  for (const os::Deadline deadline(options.lock_timeout);
       !options.is_onlooker && !locks->try_lock(kHandlesByte, LockKind::shared);) {
    if (!deadline.pause())
      fail<BusyError>("{} is being rebuilt by another handle; wait, or pass a longer lock_timeout",
                      home.name());
  }
  if (!root.is_at(root.path())) return nullptr;
  locks->try_lock(process_byte(os::process_id(), options.writable), LockKind::shared);
  refuse_other_releases(home, *locks);
  // Only now, because opening the commit file for writing copies an overlay's folder up.
  home.directory_id = root.file().status().id;

  auto session = std::make_unique<Session>(std::move(home), std::move(locks));
  session->set_findings(options.writable ? attach_writer(*session) : attach_reader(*session));
  if (!options.salvage) report_findings(*session);
  // Even a handle that never writes flushes, for the sake of the rows of writers that die.
  if (options.writable) session->start_background_flushes();
  return session;
}

}  // namespace

bool is_store(const Path& path) {
  for (;;) {
    const os::Directory root = find_published(path);
    if (!root) return false;
    if (root.status(format::kStoreFolder)) return true;
    if (root.is_at(root.path())) return false;
  }
}

std::unique_ptr<Session> attach(const Path& path, const AttachOptions& options) {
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

// Closing for writing:
//  1. Flush, while other handles can still open and close.
//  2. Take the gate, so that of two handles that close together one finds itself the last.
//  3. The last writer flushes again, and marks the store clean.
void detach(Session& session) {
  Ring& ring = session.ring();
  session.stop_background_flushes();
  // A temporary store is meant to go when its creator closes it.
  if (ring.is_dirty() && ring.home().is_durable()) ring.warn_if_gone();
  if (ring.home().is_deleted()) return;  // there is nothing to flush to
  if (ring.home().is_durable() && ring.is_dirty()) {
    FlushLock lock(ring);
    session.flush(lock);
  }
  const Gate gate(ring);
  os::LockFile& locks = ring.commit_file().locks();
  // A Store::Lock that outlives its handle still counts as a writer, or its mutexes would be reset.
  const bool has_user_lock = ring.commit_file().are_locks_kept();
  if (Held writers = locks.is_held_by_others(kWritersByte) ? nullptr : ring.try_lock_writers()) {
    {
      FlushLock lock(ring);
      session.flush_and_mark_clean(lock);
    }
    writers.reset();
    ring.run_time_file().mark_unused(!has_user_lock && locks.works());
    if (ring.presence() && locks.works()) ring.presence()->remove_dead_neighbours();
  }
  if (!has_user_lock) locks.unlock(kWritersByte);
  locks.unlock(kHandlesByte);
}

}  // namespace tdstore::core
