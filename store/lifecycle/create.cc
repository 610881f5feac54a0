#include "store/lifecycle/create.h"

#include "format/file_names.h"
#include "format/limits.h"
#include "format/schema_file.h"
#include "format/shape.h"
#include "store/lifecycle/attach.h"
#include "store/rows/stock_meta.h"
#include "store/tree/draft.h"

namespace tdstore::core {
namespace {

// A schema.json that no commit record names lists the files of an attempt that died.
void remove_abandoned_columns(const Home& home, std::span<const Schema> late_tables) {
  const os::File file = home.folder.find_file(format::kSchemaFile);
  if (!file) return;
  uint64_t id = 0;
  const Schema schema = format::parse_file(
      file.path(), [&] { return format::parse_schema(file.read_all(format::kMaxJsonBytes), id); });
  for (size_t i = 1; i < schema.size(); ++i) {
    if (schema[i].parent == 0 || schema[i].is_encoded())
      home.root.remove(schema[i].is_group ? format::escape_name(schema[i].name)
                                          : column_path(schema, i, i));
  }
  for (const Schema& late : late_tables) {
    for (size_t i = 1; i < late.size(); ++i) {
      if (late[i].parent == 0 && late[i].is_group)
        home.root.remove(format::escape_name(late[i].name));
    }
  }
  if (home.is_durable()) home.root.sync();
}

// Gives each column's file or folder, parents first.
std::vector<std::pair<std::string, bool>> paths_of(const Schema& schema) {
  std::vector<std::pair<std::string, bool>> paths;
  for (size_t i = 1; i < schema.size(); ++i) {
    if (schema[i].is_group) {
      paths.emplace_back(format::relative_path(key_of(schema, i)), true);
    } else if (column_row_bytes(schema[i]) > 0) {
      paths.emplace_back(column_path(schema, i, i), false);
    }
  }
  return paths;
}

void write_new_file(const os::Directory& folder, const char* name, std::string_view text,
                    const format::Manifest& manifest) {
  const os::File file = folder.create_file(name);
  file.write(0, text.data(), std::ssize(text));
  if (!manifest.temporary) file.sync();
}

}  // namespace

// Small enough for every JSON reader.
int64_t new_generation() { return static_cast<int64_t>(os::entropy() >> 12); }

void write_first_files(const os::Directory& folder, const format::Manifest& manifest,
                       Commit commit) {
  if (!manifest.features.empty()) commit.magic = format::kCommitMagicWithFeatures;
  commit.time_us = os::wall_clock_us();
  commit = format::sealed(commit);
  std::string slot(reinterpret_cast<const char*>(&commit), sizeof(commit));
  slot.resize(format::kCommitSlotBytes);
  write_new_file(folder, format::kManifestFile, format::write_manifest(manifest), manifest);
  write_new_file(folder, format::kCommitFile, slot + slot, manifest);
  write_new_file(folder, format::kLiveFile, std::string(RunTimeFile::kBytes, '\0'), manifest);
  write_new_file(folder, format::kUndoFile, "", manifest);
}

void write_store_files(const os::Directory& folder, const Blueprint& blueprint) {
  const int64_t id = blueprint.first_id;
  write_first_files(
      folder, blueprint.manifest,
      {.generation = blueprint.generation, .window = {blueprint.capacity, id, id, id}});
  write_new_file(folder, format::kAttrsFile, format::write_attrs({}), blueprint.manifest);
  for (const char* name : {format::kChecksumsFile, format::kLinksFile, format::kSuccessorsFile,
                           format::kPrioritiesFile})
    write_new_file(folder, name, "", blueprint.manifest);
  if (!blueprint.manifest.temporary) folder.sync();
}

// Only .tdstore/ is drafted, so the folder itself may be a mount point or someone's working
// directory.
bool create_store(const Path& path, const Blueprint& blueprint) {
  const auto is_free = [&] {
    if (is_store(path)) return false;
    const Contents contents = inspect_destination(path);
    if (contents != Contents::save) return contents == Contents::nothing;
    throw IoError(EEXIST, fmt::format("{} is a saved TensorDict, which opens only with mode \"r\"; "
                                      "snapshot() then copies it to a store",
                                      quote(path.native())));
  };
  if (!is_free()) return false;
  Draft draft(path / format::kStoreFolder, !blueprint.manifest.temporary, blueprint.lock_timeout);
  if (!is_free()) return false;
  write_store_files(draft.directory(), blueprint);
  draft.publish(Contents::nothing);
  return true;
}

// Fixing the schema, under the edit and flush mutexes:
//  1. Mark the store dirty, and remove the files of any earlier attempt.
//  2. Write schema.json, which says what step 3 will make.
//  3. Make the empty columns, those of any late keys, and the index, and sync them.
//  4. Commit the schema's id. Until then the store has no schema.
void fix_schema(Session& session, const Schema& schema) {
  const Home& home = session.home();
  Edit edit(session.ring());
  FlushLock& lock = edit.flush_lock();
  if (lock.commit().schema_id != 0) return;
  os::before_long_work();
  const bool sync = home.is_durable();
  const auto paths = paths_of(schema);
  session.late_keys().check_fits(schema);
  remove_abandoned_columns(home, session.ring().manifest()->late_tables);
  // What is there now is the user's, and a later attempt would take it for ours.
  for (const auto& [path, is_folder] : paths) {
    if (home.root.status(path, false))
      throw IoError(EEXIST, fmt::format("{} is in the way of a key; move it",
                                        quote(home.root.path_of(path))));
  }

  const format::SchemaFile file = format::write_schema(schema);
  home.folder.replace_file(format::kSchemaFile, file.text, home.folder, kEditScratch, sync);
  if (sync) home.folder.sync();
  for (const auto& [path, is_folder] : paths) {
    if (is_folder) {
      home.root.make_directory(path);
    } else {
      home.root.create_file(path);
    }
  }
  session.late_keys().create_files();
  KeyIndex::build(home.folder, kEditScratch, schema, file.id);
  if (sync) {
    for (const auto& [path, is_folder] : paths) {
      if (is_folder) {
        home.root.open_directory(path).sync();
      } else {
        home.root.open_file(path).sync();
      }
    }
    home.root.sync();
    if (std::ranges::any_of(schema, &Entry::is_encoded)) home.folder.sync();
  }
  Commit next = lock.commit();
  next.schema_id = file.id;
  lock.publish(next);
  write_stock_meta(session.ring(), next.window, false);
}

}  // namespace tdstore::core
