#include "store/ring/copy.h"

#include <cstring>

#include "format/file_names.h"
#include "store/encoded/reshuffle.h"
#include "store/episodes/renumbering.h"
#include "store/memory/buffer_pool.h"
#include "store/ring/attach.h"
#include "store/ring/attrs.h"
#include "store/ring/pin.h"
#include "store/ring/priorities.h"
#include "store/ring/scan.h"
#include "store/ring/write.h"
#include "store/schema/merge.h"
#include "store/tree/draft.h"

namespace tdstore::core {
namespace {

void claim(os::LockFile& commit_file, const Path& path) {
  if (!commit_file.try_lock(kHandlesByte, os::LockFile::Kind::exclusive)) {
    fail<BusyError>(
        "{} cannot be replaced or rebuilt while another handle has it open; close the others first",
        quote(path.native()));
  }
}

// A store under construction, beside its destination.
class Builder {
 public:
  enum class Existing : uint8_t { refuse, replace, claimed };

  Builder(const Path& destination, const Blueprint& blueprint, Existing existing)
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
      const os::Directory folder = os::Directory::open(destination / format::kStoreFolder);
      // No handle can attach to a store that has lost this file.
      if (folder.status(format::kCommitFile))
        claim(old_store_.emplace(folder, format::kCommitFile, os::LockFile::Open::write),
              destination);
    }
    const os::Directory& root = draft_.directory();
    root.make_directory(format::kStoreFolder);
    write_store_files(root.open_directory(format::kStoreFolder), blueprint);
    session_ = attach(root.path(), {.writable = true});
  }

  Session& session() { return *session_; }

  void publish() {
    detach(*session_);
    if (session_->is_durable()) draft_.directory().sync();
    session_.reset();
    draft_.publish(contents_);
  }

 private:
  std::optional<os::LockFile> old_store_;
  Draft draft_;
  Contents contents_;
  std::unique_ptr<Session> session_;
};

Builder::Existing existing_of(const CopyOptions& options) {
  return options.overwrite ? Builder::Existing::replace : Builder::Existing::refuse;
}

Blueprint blueprint_of(Session& source, int64_t first_id) {
  return {source.manifest, source.capacity, first_id,
          source.is_foreign() ? new_generation() : source.state().generation.get(),
          source.options.lock_timeout};
}

void copy_attrs(Session& target, const Attrs& attrs) {
  if (!attrs.empty()) change_attrs(target, [&](Attrs& copy) { copy = attrs; });
}

Rows rows_of(Session& source, const Chunk& chunk, IdRange ids) {
  return borrow_rows(chunk.batch, source.table()->whole(), ids.start - chunk.ids.start, ids.size());
}

// Foreign rows have no links, and are linked as they are appended.
Marks marks_of(const Chunk& chunk, IdRange ids) {
  const int64_t skipped = ids.start - chunk.ids.start;
  return {
      .links = chunk.links ? reinterpret_cast<const Link*>(chunk.links.get()) + skipped : nullptr,
      .priorities = std::span(chunk.priorities).subspan(skipped, ids.size())};
}

void copy_summary(const LiveState& source, Session& target) {
  const Held held = begin_write(target);
  raise_largest_priority(target.live(), largest_priority(source));
  target.live().has_explicit_episodes.set(source.has_explicit_episodes.get());
  // So that no handle of the copy passes for the writer of an open episode.
  if (source.epoch.get() != 0) target.live().writers_seen = source.writers_seen;
}

// New checksums must never vouch for damaged rows.
void refuse_damage(const Session& source, const Scanner& scanner, const Chunk& chunk) {
  if (chunk.damage.empty()) return;
  const Damage& first = chunk.damage.front();
  fail<CorruptError>("{} of {} is damaged in row {}; `tdstore recover` saves the whole rows",
                     scanner.name_of_leaf(first.leaf), quote(source.path.native()),
                     first.ids.start);
}

template <class Visit>
void for_each_chunk(const Scanner& scanner, IdRange ids, int64_t chunk_rows, const Reading* as_of,
                    const Progress& progress, const Visit& visit) {
  for (int64_t id = ids.start; id < ids.stop;) {
    const Chunk chunk =
        scanner.read(scanner.first_of({id, std::min(id + chunk_rows, ids.stop)}), as_of);
    id = chunk.ids.stop;
    visit(chunk);
    if (progress) progress(chunk.ids.stop - ids.start, ids.size());
  }
}

// Puts each new key's one row, repeated, among the old columns.
Rows widen(const Rows& old_rows, const MergedSchema& merged, const WholeTable& table) {
  Rows rows{.count = old_rows.count};
  const auto repeated = [&](const void* row, int64_t width) {
    std::byte* out = rows.casts.emplace_back(allocate_bytes(rows.count * width)).get();
    for (int64_t i = 0; i < rows.count && width > 0; ++i) std::memcpy(out + i * width, row, width);
    return out;
  };
  for (size_t leaf = 0; leaf < merged.sources.size(); ++leaf) {
    const MergedSchema::Source& source = merged.sources[leaf];
    if (source.row == nullptr) {
      rows.columns.push_back(old_rows.columns[source.old_leaf]);
      rows.sizes.push_back(old_rows.sizes.empty() ? nullptr : old_rows.sizes[source.old_leaf]);
    } else if (source.sizes == nullptr) {
      rows.columns.push_back(repeated(source.row, table.leaves[leaf].dense_bytes()));
      rows.sizes.push_back(nullptr);
    } else {
      const format::Coding& coding = *table.leaves[leaf].coding;
      rows.columns.push_back(repeated(source.row, coding.bytes_of(source.sizes, coding.pieces)));
      rows.sizes.push_back(
          reinterpret_cast<int64_t*>(repeated(source.sizes, coding.pieces * coding.rank * 8)));
    }
  }
  return rows;
}

void rebuild(Session& session, const Reshape& change) {
  const Window window = session.window();
  const IdRange kept{
      change.keep_schema ? std::max(window.tail, window.head - change.capacity) : window.head,
      window.head};
  std::optional<MergedSchema> merged;
  if (change.keep_schema && (session.table() != nullptr || !change.new_keys.empty())) {
    merged = merge_schema(session.table_or_fail().whole(), change.new_keys, session.manifest);
  }
  Blueprint blueprint = blueprint_of(session, kept.start);
  blueprint.capacity = change.capacity;
  Builder builder(session.path, blueprint, Builder::Existing::claimed);
  Session& target = builder.session();
  copy_attrs(target, read_attrs(session));
  if (merged) {
    fix_schema(target, merged->schema);
    const WholeTable& table = target.table()->whole();
    const Scanner scanner(session, Scanner::Pieces::decode);
    const int64_t chunk_rows = std::min(scanner.chunk_rows(), Scanner(target).chunk_rows());
    for_each_chunk(scanner, kept, chunk_rows, nullptr, {}, [&](const Chunk& chunk) {
      refuse_damage(session, scanner, chunk);
      append(target, widen(rows_of(session, chunk, chunk.ids), *merged, table),
             marks_of(chunk, chunk.ids));
    });
  }
  if (change.keep_schema) copy_summary(session.state(), target);
  builder.publish();
}

}  // namespace

// Snapshot:
//  1. Fix the point in time. A writable handle pins the live rows. A read-only one notes the window
//     and its place in the undo log, through which it sees past later updates.
//  2. Copy oldest first, checking the checksums, and move the pin along.
//  3. Unpinned rows can be lapped. The copy then starts again after them, so it has no gap.
//  4. Flush the copy, and swap it in.
RowReport snapshot(Session& source, const Path& destination, const CopyOptions& options) {
  Blueprint blueprint = blueprint_of(source, 0);
  blueprint.manifest.temporary = false;
  Builder builder(destination, blueprint, existing_of(options));
  Session& target = builder.session();
  // The slow syncs come before the pin, where they keep no writer waiting.
  if (source.table() != nullptr) fix_schema(target, *source.table()->schema());
  clear(target, source.window().tail);

  std::optional<Pin> pin;
  Held writers = source.options.writable ? pin.emplace(source).take() : nullptr;
  const Attrs attrs = read_attrs(source);
  writers.reset();
  const Reading start(source);
  const IdRange ids = pin ? pin->ids() : start.window().ids();
  // A ring that has wrapped may have lost the start of its oldest episodes.
  if (source.is_foreign() && ids.start > 0) target.streams.ends_unmatched = 0;
  const auto start_at = [&](int64_t id) {
    if (target.window().head != id) clear(target, id);
  };
  if (ids.size() > 0) {
    if (target.table() == nullptr) fix_schema(target, *source.table()->schema());
    const Scanner scanner(source, Scanner::Pieces::decode);
    for_each_chunk(scanner, ids, scanner.chunk_rows(), pin ? nullptr : &start, options.progress,
                   [&](const Chunk& chunk) {
                     if (pin && !pin->advance(chunk.ids.stop))
                       fail<BusyError>("{} was written from inside its own snapshot",
                                       quote(source.path.native()));
                     refuse_damage(source, scanner, chunk);
                     if (chunk.first_live == chunk.ids.stop) return;
                     start_at(chunk.first_live);
                     const IdRange live{chunk.first_live, chunk.ids.stop};
                     append(target, rows_of(source, chunk, live), marks_of(chunk, live));
                   });
  }
  pin.reset();
  copy_attrs(target, attrs);
  start_at(ids.stop);
  copy_summary(source.state(), target);
  RowReport report{.rows = target.window().size(), .dropped = {}};
  extend_ranges(report.dropped, {ids.start, target.window().tail});
  builder.publish();
  return report;
}

RowReport salvage(Session& source, const Path& destination, const CopyOptions& options) {
  Blueprint blueprint = blueprint_of(source, 0);
  blueprint.manifest.temporary = false;
  blueprint.generation = new_generation();
  Builder builder(destination, blueprint, existing_of(options));
  Session& target = builder.session();
  try {
    copy_attrs(target, read_attrs(source));
  } catch (const CorruptError&) {  // NOLINT(bugprone-empty-catch): verify names the file, and the
                                   // rows matter more
  }
  RowReport report;
  if (source.table() != nullptr) {
    fix_schema(target, *source.table()->schema());
    const Scanner scanner(source, Scanner::Pieces::decode);
    Renumbering renumbering;
    for_each_chunk(scanner, source.window().ids(), scanner.chunk_rows(), nullptr, options.progress,
                   [&](const Chunk& chunk) {
                     std::vector<IdRange> whole;
                     for (int64_t id = chunk.ids.start; id < chunk.ids.stop; ++id)
                       extend_ranges(chunk.is_whole[id - chunk.ids.start] ? whole : report.dropped,
                                     {id, id + 1});
                     for (const IdRange& run : whole) {
                       Marks marks = marks_of(chunk, run);
                       if (marks.links != nullptr)
                         marks.links = renumbering.relink(marks.links, run, report.rows);
                       report.rows += append(target, rows_of(source, chunk, run), marks).size();
                     }
                   });
  }
  copy_summary(source.state(), target);
  if (source.recovery) {
    for (const IdRange& unflushed : source.recovery->dropped)
      extend_ranges(report.dropped, unflushed);
  }
  builder.publish();
  return report;
}

void replace_store(const Path& path, const Blueprint& blueprint,
                   const std::optional<Schema>& schema) {
  Builder builder(path, blueprint, Builder::Existing::replace);
  if (schema) fix_schema(builder.session(), *schema);
  builder.publish();
}

void reshape(Session& session, const Reshape& change) {
  session.check_writable();
  if (!session.root.is_at(session.path))
    fail<BusyError>("{} has been moved or removed since it was opened; open it again",
                    quote(session.path.native()));
  if (session.commit_file.use_count() > 1)
    fail<BusyError>(
        "{} cannot be rebuilt inside lock(), which would not carry over; release it first",
        quote(session.path.native()));
  claim(*session.commit_file, session.path);
  try {
    const FlushLock keeps_the_flusher_out(session);
    rebuild(session, change);
  } catch (...) {
    session.commit_file->try_lock(kHandlesByte, os::LockFile::Kind::shared);
    throw;
  }
}

}  // namespace tdstore::core
