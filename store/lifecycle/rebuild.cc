#include "store/lifecycle/rebuild.h"

#include <cstring>

#include "store/lifecycle/builder.h"
#include "store/memory/buffer_pool.h"
#include "store/rows/attrs.h"
#include "store/schema/merge.h"

namespace tdstore::core {
namespace {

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
    merged =
        merge_schema(session.table_or_fail().whole(), change.new_keys, session.home().manifest);
  }
  Blueprint blueprint = blueprint_of(session, kept.start);
  blueprint.capacity = change.capacity;
  Builder builder(session.home().path, blueprint, Builder::Existing::held);
  Session& target = builder.session();
  builder.set_attrs(read_attrs(session.home()));
  if (merged) {
    fix_schema(target, merged->schema);
    const WholeTable& table = target.table()->whole();
    const Scanner scanner(session, Scanner::Pieces::decode);
    const int64_t chunk_rows = std::min(scanner.chunk_rows(), Scanner(target).chunk_rows());
    scanner.for_each_chunk(kept, chunk_rows, nullptr, {}, [&](const Chunk& chunk) {
      scanner.refuse_damage(chunk);
      target.append(widen(chunk.rows_of(session.table()->whole(), chunk.ids), *merged, table),
                    chunk.marks_of(chunk.ids));
    });
  }
  if (change.keep_schema) target.copy_summary_from(session);
  builder.publish();
}

}  // namespace

void replace_store(const Path& path, const Blueprint& blueprint,
                   const std::optional<Schema>& schema) {
  Builder builder(path, blueprint, Builder::Existing::replace);
  if (schema) fix_schema(builder.session(), *schema);
  builder.publish();
}

void reshape(Session& session, const Reshape& change) {
  session.home().check_writable();
  if (!session.home().root.is_at(session.home().path))
    fail<BusyError>("{} has been moved or removed since it was opened; open it again",
                    session.home().name());
  const CommitFile& commit_file = session.ring().commit_file();
  if (commit_file.are_locks_kept())
    fail<BusyError>(
        "{} cannot be rebuilt inside lock(), which would not carry over; release it first",
        session.home().name());
  keep_handles_out(commit_file.locks(), session.home().path);
  try {
    const FlushLock keeps_the_flusher_out(session.ring());
    rebuild(session, change);
  } catch (...) {
    commit_file.locks().try_lock(kHandlesByte, os::LockFile::Kind::shared);
    throw;
  }
}

}  // namespace tdstore::core
