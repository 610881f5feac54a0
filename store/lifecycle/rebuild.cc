#include "store/lifecycle/rebuild.h"

#include "store/lifecycle/builder.h"
#include "store/lifecycle/carrier.h"
#include "store/lifecycle/linked_draft.h"
#include "store/rows/attrs.h"
#include "store/schema/trial.h"

namespace tdstore::core {
namespace {

// A resize must keep what an append must.
void check_consumers_keep_their_rows(Session& session, int64_t first_kept) {
  const std::shared_ptr<const Consumers::Names> names = session.consumers().names();
  for (const std::shared_ptr<Ledger>& ledger : names->ledgers) {
    const Ledger::Rows rows(*ledger, session.window());
    for (int64_t id = rows.position(); id < first_kept && !ledger->name().may_skip; ++id) {
      if (rows.is_done(id)) continue;
      fail<FullError>(
          "that capacity would drop row {} of {}, which its consumer {} has not acknowledged; let "
          "it catch up first, or call drop_consumer()",
          id, session.home().name(), quote(ledger->name().name));
    }
  }
}

void rebuild(Session& session, const Reshape& change) {
  const Window window = session.window();
  const IdRange kept{
      change.keep_schema ? std::max(window.tail, window.head - change.capacity) : window.head,
      window.head};
  if (change.keep_schema) check_consumers_keep_their_rows(session, kept.start);
  if (const std::optional<RateLimit> limit = session.rate().limit())
    check_fits_capacity(*limit, change.capacity);
  Blueprint blueprint = blueprint_of(session, kept.start);
  blueprint.capacity = change.capacity;
  Builder builder(session.home().path, blueprint, Builder::Existing::held);
  Session& target = builder.session();
  builder.set_attrs(read_attrs(session.home()));
  const bool keeps_rows = change.keep_schema && session.table() != nullptr;
  if (keeps_rows) fix_schema(target, *session.table()->schema());
  Carrier carrier(target, session, change.keep_schema);
  if (keeps_rows) {
    const Scanner scanner(session, Scanner::Pieces::copy);
    scanner.for_each_chunk(kept, nullptr, {}, [&](const Chunk& chunk) {
      scanner.refuse_damage(chunk);
      carrier.append(chunk, chunk.ids, chunk.marks_of(chunk.ids));
    });
  }
  if (change.keep_schema) target.copy_summary_from(session);
  carrier.finish(true);
  builder.publish();
}

// Runs `replace` while no other handle can attach, and while this handle's flusher waits.
void with_only_handle(Session& session, const std::function<void(FlushLock&)>& replace) {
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
    FlushLock lock(session.ring());
    replace(lock);
  } catch (...) {
    commit_file.locks().try_lock(kHandlesByte, os::LockFile::Kind::shared);
    throw;
  }
}

void refuse_late_keys_under(Session& session, const Key& edited) {
  const std::shared_ptr<const Selection> all = session.table_or_fail().with_late_keys();
  for (const Selection::Leaf& leaf : all->leaves) {
    const Key key = key_of(*all->schema, leaf.position);
    if (leaf.late_table == kNotLate || !edited.contains(key)) continue;
    fail<UnsupportedError>(
        "{} is a late key of {}, so it cannot be dropped or renamed in place; import_data() copies "
        "the store with exclude= or rename=",
        quote_key(key), session.home().name());
  }
}

void edit_keys(Session& session, FlushLock& lock, const KeyMap& new_name,
               const Trial* added = nullptr) {
  const Home& home = session.home();
  const WholeTable& old = session.table_or_fail().whole();
  KeyEdit edit{
      .keys = edit_schema(*old.schema, new_name, added != nullptr ? added->schema() : Schema()),
      .example = added != nullptr ? &added->rows : nullptr};
  Table table = table_without_data(edit.keys.schema);
  edit.manifest = edit_manifest(*session.ring().manifest(), old, new_name, table.whole());
  const EpisodeRule rule(table.whole(), edit.manifest);
  const bool had_episodes = session.episodes().exist();
  // Links are written once, so the old rows would pass for a single episode.
  if (added == nullptr && !had_episodes && rule.is_given && session.window().size() > 0) {
    fail<SchemaError>(
        "under that name the key would mark episodes, but {} did not record them as its rows were "
        "written; extend_from(store, rename=) into a new store finds them",
        home.name());
  }
  edit.has_explicit_episodes = had_episodes && !rule.is_given;
  publish_key_edit(session, lock, edit);
  const EpisodeRule& old_rule = session.episodes().rule();
  const std::optional<size_t> label =
      rule.label_leaf ? std::optional(edit.keys.origins[*rule.label_leaf]) : std::nullopt;
  // An open episode is known by its label, so under another episode key it could be mistaken.
  if (label != old_rule.label_leaf) session.episodes().give_up_streams();
  if (rule.end_flags.empty() && (!old_rule.end_flags.empty() || (old_rule.label_leaf && !label))) {
    home.warn(
        fmt::format("{} keeps its episodes, but no key is left that ends new ones; write them with "
                    "add_episode(), or call end_episode()",
                    home.name()));
  }
}

}  // namespace

void replace_store(const Path& path, const Blueprint& blueprint,
                   const std::optional<Schema>& schema) {
  Builder builder(path, blueprint, Builder::Existing::replace);
  if (schema) fix_schema(builder.session(), *schema);
  builder.publish();
}

void reshape(Session& session, const Reshape& change) {
  with_only_handle(session, [&](FlushLock& /*lock*/) { rebuild(session, change); });
}

void add_keys(Session& session, Fields example) {
  with_only_handle(session, [&](FlushLock& lock) {
    // A new key under a subtree that was declared is encoded like the rest of it.
    const format::Manifest& manifest = session.home().manifest;
    const Trial added(example, Form::row,
                      {.encodings = manifest.encodings, .scratch = manifest.scratch},
                      Coverage::some_keys);
    edit_keys(session, lock, [](const Key& key) { return key; }, &added);
  });
}

void drop_key(Session& session, const Key& key) {
  with_only_handle(session, [&](FlushLock& lock) {
    refuse_late_keys_under(session, key);
    session.table_or_fail().select({key});  // throws if it is missing
    edit_keys(session, lock, [&](const Key& other) {
      return key.contains(other) ? std::nullopt : std::optional(other);
    });
  });
}

void rename_key(Session& session, const Key& old_key, const Key& new_key) {
  with_only_handle(session, [&](FlushLock& lock) {
    refuse_late_keys_under(session, old_key);
    edit_keys(session, lock,
              renaming(session.table_or_fail().whole(), {{old_key, new_key}}, session.home().path));
  });
}

}  // namespace tdstore::core
