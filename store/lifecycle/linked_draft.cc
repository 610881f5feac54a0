#include "store/lifecycle/linked_draft.h"

#include <algorithm>
#include <cstring>

#include "format/checksum.h"
#include "format/file_names.h"
#include "format/schema_file.h"
#include "store/encoded/repeated_row.h"
#include "store/lifecycle/create.h"
#include "store/os/link.h"
#include "store/rows/stock_meta.h"
#include "store/tree/draft.h"

namespace tdstore::core {
namespace {

constexpr int64_t kEditChunkBytes = int64_t{1} << 20;

std::string own_file(const std::string& name) { return format::join(format::kStoreFolder, name); }

// An added key, and the bytes that its column has in each live row.
class AddedColumn {
 public:
  AddedColumn(const Entry& entry, const Rows& example, size_t leaf)
      : row_bytes_(column_row_bytes(entry)), row_(example.columns[leaf]) {
    if (entry.is_encoded()) encoded_.emplace(entry, example, leaf);
  }

  int64_t row_bytes() const { return row_bytes_; }
  std::optional<RepeatedRow>& encoded() { return encoded_; }
  bool is_zeros() const {
    return !encoded_ && std::all_of(row_, row_ + row_bytes_,
                                    [](std::byte bits) { return bits == std::byte{0}; });
  }
  void fill(IdRange ids, std::byte* out) const {
    for (int64_t id = ids.start; id < ids.stop && row_bytes_ > 0; ++id, out += row_bytes_) {
      if (encoded_) {
        encoded_->write_references(id, out);
      } else {
        std::memcpy(out, row_, row_bytes_);
      }
    }
  }

 private:
  int64_t row_bytes_;
  const std::byte* row_;
  std::optional<RepeatedRow> encoded_;
};

class LinkedDraft {
 public:
  LinkedDraft(Session& session, const KeyEdit& edit)
      : session_(session),
        home_(session.home()),
        old_(session.table()->whole()),
        window_(session.window()),
        edit_(edit),
        schema_(edit.keys.schema),
        with_late_keys_(join_late_keys(schema_, edit.manifest.late_tables).schema),
        draft_(home_.path, home_.is_durable(), home_.options.lock_timeout),
        contents_(inspect_destination(home_.path)),
        root_(draft_.directory()) {
    root_.make_directory(format::kStoreFolder);
    folder_ = root_.open_directory(format::kStoreFolder);
  }

  void add_columns() {
    for (const char* name : {format::kLinksFile, format::kSuccessorsFile, format::kPrioritiesFile,
                             format::kAttrsFile, format::kEpisodesFile}) {
      if (home_.folder.status(name)) share(own_file(name), own_file(name));
    }
    if (std::ranges::any_of(schema_, &Entry::is_encoded)) {
      for (const std::string& name : home_.folder.list()) {
        if (format::parse_segment_file(name)) share(own_file(name), own_file(name));
      }
    }
    for (size_t i = 1, leaf = 0; i < schema_.size(); ++i) {
      if (schema_[i].is_group) {
        root_.make_directory(format::relative_path(key_of(schema_, i)));
        continue;
      }
      const size_t origin = edit_.keys.origins[leaf++];
      if (origin >= old_.leaves.size()) {
        add_column(i, origin - old_.leaves.size());
      } else if (const int32_t entry = old_.leaves[origin].entry;
                 column_row_bytes(schema_[i]) > 0) {
        share(column_path(*old_.schema, entry, entry), column_path(schema_, i, i));
      }
    }
  }

  // None of these depends on the store's own keys.
  void add_files_of_features() {
    std::vector<std::string> paths;
    if (session_.hiding().is_declared()) paths.push_back(own_file(format::kHiddenFile));
    if (session_.rate().is_declared()) paths.push_back(own_file(format::kRateFile));
    const std::shared_ptr<const Consumers::Names> names = session_.consumers().names();
    for (const std::shared_ptr<Ledger>& ledger : names->ledgers)
      std::ranges::copy(ledger->paths(), std::back_inserter(paths));
    for (int32_t number = 0; number < session_.late_keys().count(); ++number)
      std::ranges::copy(session_.late_keys().table(number).paths(), std::back_inserter(paths));
    for (size_t i = 1; i < with_late_keys_.size(); ++i) {
      if (with_late_keys_[i].is_group)
        root_.make_directory(format::relative_path(key_of(with_late_keys_, i)));
    }
    for (const std::string& path : paths) share(path, path);
  }

  // The old keys' checksums are carried over and not computed, so damage stays detectable.
  void add_checksums() {
    const std::vector<size_t>& origins = edit_.keys.origins;
    if (added_.empty() && origins.size() == old_.leaves.size() && std::ranges::is_sorted(origins)) {
      share(own_file(format::kChecksumsFile), own_file(format::kChecksumsFile));
      return;
    }
    const size_t old_width = old_.checked.size();
    const size_t width = origins.size() + 1;
    const auto row_bytes = static_cast<int64_t>(width * sizeof(format::RowChecksum));
    const os::File file = create_column(own_file(format::kChecksumsFile), row_bytes);
    const auto* old_rows =
        reinterpret_cast<const format::RowChecksum*>(old_.checksums->data(window_.extent()));
    int64_t widest = row_bytes;
    for (const auto& [origin, column] : added_) widest = std::max(widest, column.row_bytes());
    std::vector<format::RowChecksum> out;
    std::vector<std::byte> rows;
    for_each_run(widest, [&](IdRange ids, int64_t slot) {
      out.resize(ids.size() * width);
      const auto carry_over = [&](size_t from, size_t to) {
        for (int64_t row = 0; row < ids.size(); ++row)
          out[row * width + to] = old_rows[(slot + row) * old_width + from];
      };
      carry_over(old_width - 1, width - 1);  // the link's
      for (size_t leaf = 0; leaf < origins.size(); ++leaf) {
        if (origins[leaf] < old_.leaves.size()) {
          carry_over(origins[leaf], leaf);
          continue;
        }
        const AddedColumn& column = added_.at(origins[leaf] - old_.leaves.size());
        rows.resize(ids.size() * column.row_bytes());
        column.fill(ids, rows.data());
        format::checksum_rows(rows.data(), column.row_bytes(), ids.start, ids.size(),
                              out.data() + leaf, width);
      }
      file.write(slot * row_bytes, out.data(), ids.size() * row_bytes);
    });
    sync(file);
  }

  void publish(Commit commit) {
    const bool is_durable = home_.is_durable();
    const format::SchemaFile file = format::write_schema(schema_);
    folder_.replace_file(format::kSchemaFile, file.text, folder_, kEditScratch, is_durable);
    KeyIndex::build(folder_, kEditScratch, schema_, file.id);
    commit.schema_id = file.id;
    commit.dirty = 0;
    commit.directory_id = root_.file().status().id;
    commit.has_explicit_episodes |= edit_.has_explicit_episodes ? 1 : 0;
    write_first_files(folder_, edit_.manifest, commit);
    write_stock_meta(root_, folder_, &with_late_keys_, window_, is_durable);
    if (is_durable) folder_.sync();
    if (const std::optional<Presence>& presence = session_.ring().presence()) presence->check();
    draft_.publish(contents_);
  }

 private:
  void sync(const os::File& file) const {
    if (home_.is_durable()) file.sync();
  }

  // Visits the live rows in runs of consecutive slots, each of a bounded size.
  template <class Visit>
  void for_each_run(int64_t row_bytes, const Visit& visit) const {
    const int64_t most = std::max<int64_t>(kEditChunkBytes / row_bytes, 1);
    for (int64_t id = window_.tail; id < window_.head;) {
      os::check_interrupt();
      const int64_t count = std::min(window_.run_from(id, window_.head), most);
      visit(IdRange{id, id + count}, window_.slot(id));
      id += count;
    }
  }

  // Without hard links, this copies. It does so without locks too, because a reader may then still
  // be on the old store, and must not see later writes. The sync makes the count of names durable.
  void share(const std::string& old_path, const std::string& path) const {
    os::check_interrupt();
    const os::File old = home_.root.open_file(old_path);
    if (session_.ring().commit_file().locks().works() &&
        os::link_file(home_.root, old_path, root_, path)) {
      // Or a backup tool could take it for the file that had this name before.
      if (path != old_path) old.touch();
      sync(old);
      return;
    }
    const int64_t size = old.status().size;
    home_.require_space(static_cast<double>(size));
    const os::File copy = root_.create_file(path);
    std::vector<std::byte> chunk(std::min(size, kEditChunkBytes));
    for (int64_t offset = 0; offset < size; offset += kEditChunkBytes) {
      os::check_interrupt();
      copy.write(offset, chunk.data(), old.read(offset, chunk.data(), std::ssize(chunk)));
    }
    sync(copy);
  }

  // Its slots read as zeros.
  os::File create_column(const std::string& path, int64_t row_bytes) const {
    home_.require_space(static_cast<double>(window_.extent()) * static_cast<double>(row_bytes));
    os::File file = root_.create_file(path);
    if (window_.extent() > 0) file.allocate(0, window_.extent() * row_bytes);
    return file;
  }

  void add_column(size_t entry, size_t added) {
    AddedColumn& column =
        added_.try_emplace(added, schema_[entry], *edit_.example, added).first->second;
    const int64_t row_bytes = column.row_bytes();
    if (row_bytes == 0) return;
    if (column.encoded()) column.encoded()->write_pieces(home_, folder_, window_);
    const os::File file = create_column(column_path(schema_, entry, entry), row_bytes);
    std::vector<std::byte> rows;
    if (!column.is_zeros()) {
      for_each_run(row_bytes, [&](IdRange ids, int64_t slot) {
        rows.resize(ids.size() * row_bytes);
        column.fill(ids, rows.data());
        file.write(slot * row_bytes, rows.data(), std::ssize(rows));
      });
    }
    sync(file);
  }

  Session& session_;
  const Home& home_;
  const WholeTable& old_;
  const Window window_;
  const KeyEdit& edit_;
  const Schema& schema_;
  const Schema with_late_keys_;
  Draft draft_;
  const Contents contents_;
  const os::Directory& root_;
  os::Directory folder_;
  std::map<size_t, AddedColumn> added_;  // by leaf of the example
};

}  // namespace

// Editing the keys:
//  1. Start a draft. Mark the old store dirty, since its files' times will change. Flush, so that
//     those files hold every row and need no undo log.
//  2. Give the draft a hard link to the file of each key that stays, and to the files that do not
//     depend on the keys.
//  3. Write the added keys' columns, the checksums, the schema and a clean commit record, and sync.
//     No byte that the old store refers to changes.
//  4. Swap the draft in. The first writer to attach makes sure that the swap is durable before it
//     changes a shared file, so a power loss never brings back an old store with newer bytes.
void publish_key_edit(Session& session, FlushLock& lock, const KeyEdit& edit) {
  os::before_long_work();
  session.ring().check_files(session.window());
  session.check_feature_files();
  session.ring().check_no_sync_failed();
  LinkedDraft draft(session, edit);
  const bool was_dirty = lock.commit().dirty != 0;
  lock.mark_dirty();
  session.flush(lock);
  if (was_dirty) session.ring().touch_columns();  // as any clean mark does
  draft.add_columns();
  draft.add_files_of_features();
  draft.add_checksums();
  draft.publish(lock.commit());
}

}  // namespace tdstore::core
