// The modes of Store::open, and the options that must agree with an existing store.

#include <algorithm>

#include "format/file_names.h"
#include "store/arguments.h"
#include "store/handle.h"
#include "store/lifecycle/attach.h"
#include "store/lifecycle/foreign.h"
#include "store/lifecycle/rebuild.h"
#include "store/schema/declarations.h"
#include "store/schema/trial.h"
#include "store/tree/draft.h"
#include "tdstore/core/store.h"

namespace tdstore::core {
namespace {

Blueprint make_blueprint(const StoreOptions& options, bool temporary) {
  Blueprint blueprint{.manifest = {temporary, options.dtypes, options.exclude, options.end_keys,
                                   options.episode_key, options.encodings},
                      .capacity = checked_capacity(options.capacity),
                      .generation = new_generation(),
                      .lock_timeout = options.lock_timeout};
  blueprint.manifest.scratch = options.scratch;
  blueprint.manifest = format::without_declarations(blueprint.manifest);
  for (const std::string& name : options.consumers) format::check_consumer_name(name);
  if (options.rate_limit) check_fits_capacity(*options.rate_limit, blueprint.capacity);
  try {
    format::write_manifest(blueprint.manifest);
  } catch (const format::Malformed& error) {
    fail<ArgumentError>("in the keys of an option, {}", error.what());
  }
  return blueprint;
}

AttachOptions attach_options(const StoreOptions& options, bool writable) {
  check_timeout(options.timeout, "timeout");
  check_timeout(options.lock_timeout, "lock_timeout");
  check_timeout(options.write_timeout, "write_timeout");
  if (options.flush_interval && !(options.flush_interval->count() > 0)) {
    fail<ArgumentError>("flush_interval must be above zero, or none, but is {}",
                        options.flush_interval->count());
  }
  return {.writable = writable,
          .lock_timeout = options.lock_timeout,
          .flush_interval = options.flush_interval,
          .seed = options.seed,
          .end_keys = options.end_keys,
          .episode_key = options.episode_key,
          .write_timeout = options.write_timeout};
}

std::optional<Schema> schema_of(Fields example, const format::Manifest& manifest) {
  return example.empty() ? std::nullopt
                         : std::optional(Trial(example, Form::row, manifest).schema());
}

std::optional<DType> stored_dtype(Session& session, const Key& key) {
  if (session.table() == nullptr) {
    const auto declared = session.home().manifest.dtypes.find(key);
    return declared == session.home().manifest.dtypes.end() ? std::nullopt
                                                            : std::optional(declared->second);
  }
  const std::shared_ptr<const Schema> found = session.table()->select({key})->schema;
  return found->size() == key.names.size() + 1 && !found->back().is_group
             ? std::optional(found->back().dtype)
             : std::nullopt;
}

// Naming what the defaults chose is no contradiction.
void check_episode_options(Session& session, const StoreOptions& options) {
  if (!options.end_keys && !options.episode_key) return;
  format::Manifest asked = session.home().manifest;
  if (options.end_keys) asked.end_keys = options.end_keys;
  if (options.episode_key) asked.episode_key = options.episode_key;
  bool agrees = asked.end_keys == session.home().manifest.end_keys &&
                asked.episode_key == session.home().manifest.episode_key;
  if (Table* table = session.table()) {
    const EpisodeRule rule(table->whole(), asked);
    const EpisodeRule& kept = session.episodes().rule();
    agrees =
        rule.label_leaf == kept.label_leaf &&
        std::ranges::is_permutation(rule.end_flags, kept.end_flags, {}, &Flag::leaf, &Flag::leaf);
  }
  if (!agrees) {
    fail<SchemaError>(
        "{} records its episodes by other keys, which were fixed when it was created; leave "
        "end_keys and episode_key out, or write its rows to a new store",
        session.home().name());
  }
}

void check_agreement(Session& session, const StoreOptions& options) {
  const std::string path = session.home().name();
  if (options.capacity && options.capacity != session.ring().capacity()) {
    fail<ArgumentError>(
        "{} has {}, not capacity {}; leave capacity out, or resize() it", path,
        session.ring().capacity() ? fmt::format("capacity {}", session.ring().slots()) : "no bound",
        *options.capacity);
  }
  for (const auto& [key, dtype] : options.dtypes) {
    const std::optional<DType> stored = stored_dtype(session, key);
    if (stored != dtype) {
      fail<SchemaError>("in {}, {} is {}, not {}; leave dtypes out", path, quote_key(key),
                        stored ? dtype_name(*stored) : "undeclared", dtype_name(dtype));
    }
  }
  // A store that declared no encodings may have taken some from the source of extend_from().
  const Encodings& kept = session.home().manifest.encodings;
  if (options.encodings == Encodings() || kept != Encodings() || session.table() == nullptr ||
      !has_encodings(*session.table()->schema(), options.encodings))
    check_encodings_agree(options.encodings, kept, session.home().path);
  for (const Key& key : options.scratch) {
    if (std::ranges::none_of(session.home().manifest.scratch,
                             [&](const Key& named) { return named.contains(key); })) {
      fail<SchemaError>(
          "{} was not created with {} as a scratch key; leave scratch out, or extend_from() it "
          "into "
          "a new store",
          path, quote_key(key));
    }
  }
  const std::optional<RateLimit> limit = session.rate().limit();
  if (options.rate_limit && limit && options.rate_limit != limit) {
    fail<ArgumentError>(
        "{} has another rate limit, of {:g} samples for each insert, min_size {} and error_buffer "
        "{:g}; leave rate_limit out, or set it on the open store",
        path, limit->samples_per_insert, limit->min_size, limit->error_buffer);
  }
  for (const Key& key : options.exclude) {
    if (!is_excluded(key, session.home().manifest))
      fail<SchemaError>("{} was not created to exclude {}; leave exclude out", path,
                        quote_key(key));
  }
}

void apply_example(Session& session, Fields example) {
  if (example.empty()) return;
  if (session.table() == nullptr && session.home().options.writable)
    fix_schema(session, Trial(example, Form::row, session.home().manifest).schema());
  if (Table* table = session.table())
    match(example, Form::row, Coverage::all_keys, table->whole(), session.home().manifest);
}

// A read-only handle can only ask for what the store has already.
void declare_options(Session& session, const StoreOptions& options) {
  for (const std::string& name : options.consumers) session.consumers().add(name, std::nullopt);
  if (options.rate_limit && !session.rate().limit()) session.rate().set_limit(options.rate_limit);
}

bool has_foreign_data(const Path& path) {
  const os::Directory root = find_published(path);
  if (!root) return os::status(path).has_value();
  // In this order, because a new store gets its meta.json after its own folder.
  const bool has_data =
      root.status(format::kMetaFile) || root.status("meta.pt") || root.status("storage");
  return has_data && !is_store(path);
}

std::unique_ptr<Session> open_existing(const Path& path, const AttachOptions& options,
                                       Seconds timeout) {
  for (const os::Deadline deadline(timeout); !is_store(path);) {
    if (has_foreign_data(path)) {
      if (!options.writable) return attach_foreign(path, options);
      fail<ReadOnlyError>(
          "{} is not a store, so it opens only with mode \"r\"; to get a store, use "
          "import_data() or `tdstore import`",
          quote(path.native()));
    }
    if (!deadline.pause()) break;
  }
  return attach(path, options);
}

}  // namespace

Store Store::open(const Path& given_path, Mode mode, const StoreOptions& options, Fields example) {
  os::before_long_work();
  const Path path = os::resolve(given_path);
  const AttachOptions attachment = attach_options(options, mode != Mode::read);
  const Blueprint blueprint = make_blueprint(options, false);
  if (mode == Mode::create || mode == Mode::replace || (mode == Mode::append && !is_store(path))) {
    // First, so that a bad example creates and replaces nothing.
    const std::optional<Schema> schema = schema_of(example, blueprint.manifest);
    if (!create_store(path, blueprint)) {
      if (mode == Mode::create)
        throw IoError(
            EEXIST, fmt::format("{} is a store already; mode \"a\" opens it, and \"w\" replaces it",
                                quote(path.native())));
      if (mode == Mode::replace) replace_store(path, blueprint, schema);
    }
  }
  Store store(std::make_shared<Handle>(open_existing(path, attachment, options.timeout), false));
  const Handle::Use session(*store.handle_);
  check_agreement(*session, options);
  check_episode_options(*session, options);
  apply_example(*session, example);
  declare_options(*session, options);
  return store;
}

Store Store::temporary(const StoreOptions& options, Fields example, const Path& parent) {
  os::before_long_work();
  const AttachOptions attachment = attach_options(options, true);
  const Blueprint blueprint = make_blueprint(options, true);
  schema_of(example, blueprint.manifest);
  const Path path = os::resolve(parent.empty() ? std::filesystem::temp_directory_path() : parent) /
                    fmt::format("tdstore-{:016x}", os::entropy());
  os::make_directories(path, false).copy_permissions({.permissions = 0700});
  create_store(path, blueprint);
  Store store(std::make_shared<Handle>(attach(path, attachment), true));
  const Handle::Use session(*store.handle_);
  apply_example(*session, example);
  declare_options(*session, options);
  return store;
}

}  // namespace tdstore::core
