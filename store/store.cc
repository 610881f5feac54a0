// core::Store: each method takes the session for one call, and passes the call on.

#include "tdstore/core/store.h"

#include "store/arguments.h"
#include "store/encoded/usage.h"
#include "store/handle.h"
#include "store/lifecycle/attach.h"
#include "store/lifecycle/create.h"
#include "store/lifecycle/extend.h"
#include "store/lifecycle/foreign.h"
#include "store/lifecycle/rebuild.h"
#include "store/lifecycle/snapshot.h"
#include "store/lifecycle/verify.h"
#include "store/rows/attrs.h"
#include "store/rows/hidden_episodes.h"
#include "store/rows/positions.h"
#include "store/rows/read.h"
#include "store/rows/stream_batch.h"
#include "store/rows/views.h"
#include "store/samplers/policies.h"
#include "store/schema/repeated_fields.h"
#include "store/schema/trial.h"
#include "store/subsets/row_test.h"
#include "tdstore/core/subset.h"

namespace tdstore::core {
namespace {

using Use = Handle::Use;

Rows match_own_keys(Session& session, Fields fields, Form form, Coverage coverage,
                    const WholeTable& table) try {
  return match(fields, form, coverage, table, session.home().manifest);
} catch (const SchemaError&) {
  const std::optional<int32_t> late = session.late_keys().table_of(fields);
  if (!late) throw;
  fail<SchemaError>(
      "only fill() writes {} of {}, once for each row; leave late keys out of this write",
      session.late_keys().table(*late).names(), session.home().name());
}

// `trim` may drop rows. The streams and priorities are for those that it leaves.
template <class Trim>
IdRange write(Session& session, Fields fields, Form form, Marks marks,
              std::span<const double> priority, const Trim& trim) {
  session.home().check_writable();
  check_timeout(marks.timeout, "timeout");
  const Placement& placement = marks.placement;
  const auto priorities = priority.empty() ? std::vector<float>() : checked_priorities(priority);
  const auto check = [&](Rows& rows, const WholeTable& table) {
    trim(rows, table);
    session.check_fits(rows.count);
    for (const auto& [name, count] :
         {std::pair("stream", placement.streams.size()), std::pair("priority", priority.size())}) {
      if (count > 1 && std::cmp_not_equal(count, rows.count))
        fail<ArgumentError>("{} has {} values for {} rows; give one, or one for each", name, count,
                            rows.count);
    }
    if (rows.count == 0 && placement.kind == Placement::Kind::episode)
      fail<ArgumentError>("an episode needs at least one row");
  };
  if (session.table() == nullptr) {
    if (placement.kind != Placement::Kind::episode &&
        is_untyped_empty_batch(fields, form, session.home().manifest))
      return {session.window().head, session.window().head};
    Trial trial(fields, form, session.home().manifest);
    check(trial.rows, trial.whole());
    fix_schema(session, trial.schema());
  }
  const WholeTable& table = session.table()->whole();
  Rows rows = match_own_keys(session, fields, form, Coverage::all_keys, table);
  check(rows, table);
  for (std::string& warning : rows.warnings) session.home().warn(std::move(warning));
  marks.priorities = priorities;
  return session.append(rows, marks);
}

void keep_all(Rows& /*rows*/, const WholeTable& /*table*/) {}

template <class Choose>
std::vector<bool> overwrite(Session& session, Fields fields, Form form, const Choose& choose) {
  session.home().check_writable();
  Rows rows =
      match_own_keys(session, fields, form, Coverage::some_keys, session.table_or_fail().whole());
  for (std::string& warning : rows.warnings) session.home().warn(std::move(warning));
  return session.update(rows, choose);
}

std::unique_ptr<Session> attach_for_salvage(const Path& path) {
  const Path resolved = os::resolve(path);
  return is_store(resolved) ? attach(resolved, {.salvage = true}) : attach_foreign(resolved, {});
}

}  // namespace

Store::Store(std::shared_ptr<Handle> handle) : handle_(std::move(handle)) {}
Store::Store(Store&&) noexcept = default;
Store& Store::operator=(Store&&) noexcept = default;
Store::~Store() = default;

int64_t Store::add(Fields row, const WriteOptions& options) {
  return write(*Use(*handle_), row, Form::row,
               {.placement = {.streams = options.stream}, .timeout = options.timeout},
               options.priority, keep_all)
      .start;
}

IdRange Store::extend(Fields batch, const WriteOptions& options, bool lacks_start) {
  return write(*Use(*handle_), batch, Form::batch,
               {.placement = {.streams = options.stream, .lacks_start = lacks_start},
                .timeout = options.timeout},
               options.priority, keep_all);
}

IdRange Store::extend_streams(Fields batch, const Field* valid, const WriteOptions& options) {
  const Use session(*handle_);
  Table* table = session->table();
  const StreamBatch steps(batch, valid, options, table == nullptr ? nullptr : &table->whole());
  return write(*session, steps.fields(), Form::batch,
               {.placement = {.streams = steps.options.stream}, .timeout = options.timeout},
               steps.options.priority,
               [&](Rows& rows, const WholeTable& matched) { steps.keep_valid(rows, matched); });
}

int64_t Store::add_episode(Fields batch, std::span<const double> priority, bool complete) {
  const Use session(*handle_);
  const RepeatedFields steps(batch, std::nullopt, session->table(), session->home().manifest);
  return write(*session, steps.fields(), Form::batch,
               {.placement = {.kind = Placement::Kind::episode, .lacks_start = !complete}},
               priority, keep_all)
      .start;
}

IdRange Store::extend_from(const Store& source, const ExtendFromOptions& options) {
  return core::extend_from(*Use(*handle_), *Use(*source.handle_), std::nullopt, {}, options);
}

IdRange Store::extend_from(const Subset& source, const ExtendFromOptions& options) {
  if (source.rule().empty()) return extend_from(source.store(), options);
  return extend_from(source.store(), source.ids(), options, all_of_where(source.rule()));
}

IdRange Store::extend_from(const Store& source, std::span<const int64_t> ids,
                           const ExtendFromOptions& options, std::span<const Condition> where) {
  return core::extend_from(*Use(*handle_), *Use(*source.handle_), ids, where, options);
}

void Store::end_episode(int64_t stream) { Use(*handle_)->episodes().end(stream); }

void Store::update_priority(std::span<const int64_t> ids, std::span<const double> priority) {
  Use(*handle_)->priorities().update(ids, priority);
}

float Store::max_priority() const { return Use(*handle_)->priorities().largest(); }

void Store::raise_max_priority(double priority) {
  const float checked = checked_priorities({&priority, 1})[0];
  const Use session(*handle_);
  const Held writers = session->ring().begin_write();
  session->priorities().raise_largest(checked);
}

void Store::claim() { Use(*handle_)->ring().claim(); }

IdRange Store::claimed_ids() const { return Use(*handle_)->ring().claimed_ids(); }

IdRange Store::allocate(int64_t rows) {
  if (rows < 0) fail<ArgumentError>("cannot allocate {} rows", rows);
  const Use session(*handle_);
  session->home().check_writable();
  Rows zeros{.count = rows};
  zeros.columns.resize(session->table_or_fail().whole().leaves.size());
  return session->append(zeros, {.placement = {Placement::Kind::apart}});
}

std::vector<bool> Store::update(std::span<const int64_t> ids, Fields batch) {
  const Use session(*handle_);
  const RepeatedFields rows(batch, std::ssize(ids), session->table(), session->home().manifest);
  return overwrite(*session, rows.fields(), Form::batch,
                   [&](const Window& /*window*/) { return std::vector(ids.begin(), ids.end()); });
}

void Store::assign(int64_t position, Fields row) {
  overwrite(*Use(*handle_), row, Form::row,
            [&](const Window& window) { return std::vector{id_at(window, position)}; });
}

void Store::assign(const Slice& positions, Fields batch) {
  const Use session(*handle_);
  const RepeatedFields rows(batch, resolve(positions, session->window().size()).count,
                            session->table(), session->home().manifest);
  overwrite(*session, rows.fields(), Form::batch, [&](const Window& window) {
    const Stride stride = resolve(positions, window.size());
    std::vector<int64_t> ids(stride.count);
    for (int64_t i = 0; i < stride.count; ++i)
      ids[i] = window.tail + stride.start + i * stride.step;
    return ids;
  });
}

int64_t Store::hide(const HideOptions& rows) { return set_hidden(*Use(*handle_), rows, true); }

int64_t Store::unhide(const HideOptions& rows) { return set_hidden(*Use(*handle_), rows, false); }

std::vector<int64_t> Store::hidden_ids() const {
  const Use session(*handle_);
  const Reading reading(session->ring());
  return session->hiding().list(reading, reading.window().ids());
}

Store::Lock Store::lock(std::optional<Seconds> timeout) {
  check_timeout(timeout, "timeout");
  const Use session(*handle_);
  return session->ring().lock_for_user(timeout.value_or(handle_->options.lock_timeout));
}

Batch Store::sample(int64_t rows, const SampleOptions& options) const {
  check_timeout(options.timeout, "timeout");
  const auto draw = [&](const Use& session) -> Pace::Drawn {
    const std::vector<int32_t> needs = late_tables_of(*session, options.keys);
    if (needs.empty() && !session->hiding().is_declared())
      return {sample_uniform(*session, rows, options), rows};
    const auto draw_visible = [&](Members& visible) {
      return sample_uniform(*session, rows, options, &visible);
    };
    return {session.with_visible_rows(needs, draw_visible), rows};
  };
  return std::move(*handle_->draw_in_turn(options.timeout, std::max<int64_t>(rows, 0), draw));
}

Batch Store::take(std::span<const int64_t> positions, const Keys& keys) const {
  return core::take(*Use(*handle_), positions, keys);
}

Batch Store::slice(const Slice& positions, const Keys& keys) const {
  return core::slice(*Use(*handle_), positions, keys);
}

Batch Store::get(std::span<const int64_t> ids, const Keys& keys, Decode decode) const {
  return core::get(*Use(*handle_), ids, keys, decode);
}

std::vector<float> Store::priorities(std::span<const int64_t> ids) const {
  return Use(*handle_)->priorities().of(ids);
}

std::vector<float> Store::priorities() const { return Use(*handle_)->priorities().of_all_rows(); }

int64_t Store::update_count() const { return Use(*handle_)->ring().update_count(); }

bool Store::has_episodes() const { return Use(*handle_)->episodes().exist(); }

std::vector<Episode> Store::episodes() const {
  const Use session(*handle_);
  return count_hidden_rows(*session, session->episodes().list());
}

std::vector<int64_t> Store::episode_ids(int64_t id) const {
  return Use(*handle_)->episodes().rows_of(id);
}

std::vector<int64_t> Store::episode_ids(const Episode& episode) const {
  return Use(*handle_)->episodes().rows_of(episode);
}

std::vector<Episode> Store::take_episodes(IdRange& ids, bool from_the_end) const {
  const Use session(*handle_);
  return count_hidden_rows(*session, session->episodes().take_page(ids, from_the_end));
}

// The session is taken for one page at a time, so that the range does not hold up close().
EpisodeRange Store::iter_episodes(bool reverse) const {
  return EpisodeRange([handle = std::weak_ptr(handle_), where = path(), reverse,
                       left = IdRange{0, write_count()}]() mutable {
    const std::shared_ptr<Handle> open = handle.lock();
    if (!open) fail_closed(where);
    const Use session(*open);
    return count_hidden_rows(*session, session->episodes().take_page(left, reverse));
  });
}

int64_t Store::episode_count() const { return std::ranges::distance(iter_episodes()); }

Batch Store::episode(int64_t id, const Keys& keys) const {
  return read_episode(*Use(*handle_), id, keys);
}

Batch Store::view(const Slice& positions, const Keys& keys) const {
  const Use session(*handle_);
  const std::unique_ptr<Session> again = attach_again_if_foreign(*session);
  return core::view(again ? *again : *session, positions, keys);
}

std::vector<Batch> Store::segments(const Keys& keys) const {
  const Use session(*handle_);
  const std::unique_ptr<Session> again = attach_again_if_foreign(*session);
  return core::segments(again ? *again : *session, keys);
}

bool Store::wait(const WaitOptions& options) const {
  check_timeout(options.timeout, "timeout");
  if (const std::optional<int64_t> most = capacity(); most && options.min_len > *most) {
    fail<ArgumentError>("min_len {} can never be reached, because the capacity is {}",
                        options.min_len, *most);
  }
  // The session is given up between slices, so that a wait does not hold up close().
  const os::Deadline deadline(options.timeout);
  for (Seconds slice{0}; !Use(*handle_)->ring().wait_for_rows(options, slice);
       slice = deadline.next_slice()) {
    if (deadline.passed()) return false;
  }
  return true;
}

IdRange Store::ids() const { return Use(*handle_)->window().ids(); }

std::optional<int64_t> Store::capacity() const { return Use(*handle_)->ring().capacity(); }

int64_t Store::generation() const { return Use(*handle_)->ring().generation(); }

std::shared_ptr<const Schema> Store::schema() const {
  const Use session(*handle_);
  return session->table() == nullptr ? nullptr : session->table()->schema();
}

std::vector<Usage> Store::usage() const { return usage_of(Use(*handle_)->ring()); }

const Path& Store::path() const { return handle_->path; }

bool Store::writable() const { return handle_->options.writable; }

bool Store::closed() const { return handle_->closed(); }

Attrs Store::attrs() const { return read_attrs(Use(*handle_)->home()); }

void Store::set_attr(const std::string& name, const std::optional<std::string>& json) {
  change_attrs(Use(*handle_)->ring(), [&](Attrs& attrs) {
    if (json) {
      attrs[name] = *json;
    } else if (attrs.erase(name) == 0) {
      fail<MissingKeyError>("{} has no attribute {}", quote(path().native()), quote(name));
    }
  });
}

void Store::flush() {
  const Use session(*handle_);
  if (!writable()) return;
  session->ring().warn_if_gone();
  FlushLock lock(session->ring());
  session->flush(lock);
}

void Store::close() { handle_->close(); }

void Store::clear(bool schema) {
  if (!schema) {
    Use(*handle_)->clear();
    return;
  }
  handle_->replace_session([](Session& session) {
    reshape(session, {.capacity = session.ring().slots(), .keep_schema = false});
  });
}

void Store::resize(std::optional<int64_t> capacity) {
  const Reshape change{.capacity = checked_capacity(capacity)};
  handle_->replace_session([&](Session& session) { reshape(session, change); });
}

void Store::add_keys(Fields example) {
  handle_->replace_session([&](Session& session) { core::add_keys(session, example); });
}

void Store::drop_key(const Key& key) {
  handle_->replace_session([&](Session& session) { core::drop_key(session, key); });
}

void Store::rename_key(const Key& old_key, const Key& new_key) {
  handle_->replace_session([&](Session& session) { core::rename_key(session, old_key, new_key); });
}

RowReport Store::snapshot(const Path& destination, const CopyOptions& options) const {
  os::before_long_work();
  return core::snapshot(*Use(*handle_), os::resolve(destination), options);
}

VerifyReport Store::verify(const Progress& progress) const {
  return core::verify(*Use(*handle_), progress);
}

std::optional<RowReport> Store::recovery() const { return Use(*handle_)->findings().recovery; }

std::vector<std::string> Store::take_warnings() const { return handle_->options.warnings->take(); }

VerifyReport verify(const Path& path, const Progress& progress) {
  std::unique_ptr<Session> session;
  try {
    session = attach_for_salvage(path);
  } catch (const CorruptError& error) {
    return {.problems = {{error.what()}}};
  }
  return verify(*session, progress);
}

RowReport recover(const Path& path, const Path& destination, const CopyOptions& options) {
  return salvage(*attach_for_salvage(path), os::resolve(destination), options);
}

}  // namespace tdstore::core
