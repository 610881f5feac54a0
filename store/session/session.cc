#include "store/session/session.h"

#include <array>

#include "format/checksum.h"

namespace tdstore::core {

namespace {

std::atomic<uint64_t> sessions_made{0};

}  // namespace

Session::Session(Path store_path, SessionOptions session_options)
    : path(std::move(store_path)),
      options(std::move(session_options)),
      serial(++sessions_made),
      random_seed(options.seed ? format::checksum(std::to_string(*options.seed)) : os::entropy()) {}

std::optional<int64_t> Session::ring_capacity() const {
  return capacity == format::kMaxRows ? std::nullopt : std::optional(capacity);
}

void Session::map_live_read_only() {
  const os::File file = folder.find_file(format::kLiveFile);
  if (file && file.status().size >= LiveState::kFileBytes) map_live(file, os::Access::read);
}

void Session::map_live(const os::File& file, os::Access access) {
  const os::Status status = file.status();
  const std::array<uint64_t, 3> place{directory_id, status.id, status.device};
  stamp = static_cast<int64_t>(
      format::checksum(boot_id, format::checksum(place.data(), sizeof(place))) & Word::kMask);
  live_mapping = file.map(access, 0, LiveState::kFileBytes);
}

const LiveState& Session::state_if_a_writer_came() {
  if (is_foreign() || options.writable) return own_state;
  const std::lock_guard lock(state_mutex_);
  if (!live_mapping) map_live_read_only();
  if (!live_mapping) return own_state;
  const int64_t epoch = live().epoch.get();
  if (epoch == 0 || epoch == doubted_epoch) return own_state;
  const int64_t shared_stamp = live().stamp.get();
  if (live().epoch.get() != epoch) return own_state;
  if (shared_stamp != stamp) fail_elsewhere(*this, "on another machine");
  if (live().layout.get() != kLiveLayout) fail_elsewhere(*this, "by another release of tdstore");
  believed = &live();
  return live();
}

Table* Session::load_table() {
  const std::lock_guard lock(table_mutex_);
  if (!owned_table_) {
    const uint64_t schema_id = read_commit().schema_id;
    if (schema_id == 0) return nullptr;
    ColumnHome home{path, &root, options.writable, capacity,
                    [this](const os::File& file, int64_t slots) {
                      if (slots >= window().extent())
                        notice_edit(file);  // a short one is an error instead
                    }};
    set_table(std::make_unique<Table>(std::move(home), folder, schema_id));
  }
  return owned_table_.get();
}

void Session::set_table(std::unique_ptr<Table> table) {
  owned_table_ = std::move(table);
  table_.store(owned_table_.get(), std::memory_order_release);
}

const EpisodeRule& Session::episode_rule() {
  if (!has_episode_rule_.load(std::memory_order_acquire)) {
    const WholeTable& whole = table_or_fail().whole();
    const std::lock_guard lock(table_mutex_);
    if (!episode_rule_) episode_rule_.emplace(whole, manifest);
    has_episode_rule_.store(true, std::memory_order_release);
  }
  return *episode_rule_;
}

Table& Session::table_or_fail() {
  Table* loaded = table();
  if (loaded == nullptr)
    fail<EmptyError>("{} has no rows and no schema yet; write a row, or open it with example=",
                     quote(path.native()));
  return *loaded;
}

// Stock tensordict maps files writable, so an in-place operation on what it loaded edits the store.
void Session::notice_edit(const os::File& file) {
  if (is_on_network || options.salvage) return;  // a server's clock is not ours
  const int64_t modified_us = file.status().modified_us;
  const LiveState& now = state();
  if (now.dirty.get() != 0 || now.closed_at_us.get() == 0 || modified_us <= now.closed_at_us.get())
    return;
  options.warnings->add(
      fmt::format("{} was modified by another tool after the store was closed; `tdstore verify` "
                  "says whether rows changed",
                  quote(file.path())));
}

Commit Session::read_commit() const {
  // A writer changes one copy at a time, but a slow read could overlap both.
  for (int attempt = 0; attempt < 3; ++attempt) {
    std::optional<Commit> newest;
    for (const int64_t offset : {int64_t{0}, format::kCommitSlotBytes}) {
      std::array<std::byte, sizeof(Commit)> slot{};
      commit_file->file().read(offset, slot.data(), slot.size());
      const std::optional<Commit> commit = format::parse_commit(slot);
      if (commit && (!newest || commit->sequence > newest->sequence)) newest = commit;
    }
    if (newest) return *newest;
  }
  fail<CorruptError>("{} is damaged in both of its copies; restore the store from a snapshot",
                     quote(commit_file->file().path()));
}

void Session::check_no_sync_failed() const {
  if (live().sync_failed.get() == 0) return;
  throw IoError(EIO, fmt::format("an earlier sync of {} failed, so its newest rows may not be on "
                                 "disk; close every handle and open it again to write them anew",
                                 quote(path.native())));
}

template <class FileOrFolder>
void Session::sync_rows(const FileOrFolder& holder) const {
  if (!is_durable()) return;
  check_no_sync_failed();
  try {
    holder.sync();
  } catch (const IoError&) {
    live().sync_failed.set(1);
    throw;
  }
}
template void Session::sync_rows(const os::File&) const;
template void Session::sync_rows(const os::Directory&) const;

void Session::fail_read_only() const {
  fail<ReadOnlyError>("{} is open read-only; {}", quote(path.native()),
                      is_foreign() ? "snapshot() copies it to a store that can be written"
                                   : "open it with mode \"r+\" to write");
}

void fail_elsewhere(const Session& session, std::string_view where) {
  fail<BusyError>(
      "{} is being written {}. Live sharing needs one machine, one PID namespace and a local "
      "filesystem; elsewhere, use one writing process and share its snapshots",
      quote(session.path.native()), where);
}

}  // namespace tdstore::core
