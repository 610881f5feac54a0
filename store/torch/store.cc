#include "tdstore/store.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include "format/text.h"
#include "store/schema/ids.h"
#include "store/torch/contents.h"
#include "store/torch/convert.h"
#include "store/torch/ids.h"
#include "tdstore/subset.h"

namespace tdstore {

void Store::give_warnings() const { pass_on(engine_.take_warnings()); }

template <class Result>
Result Store::after_warnings(Result result) const {
  give_warnings();
  return result;
}

Store::Store(core::Store engine) : engine_(std::move(engine)) { give_warnings(); }

int64_t Store::add(const TensorDict& row, const WriteOptions& options) {
  return after_warnings(engine_.add(Input(row).fields(), options));
}

IdRange Store::extend(const TensorDict& batch, const WriteOptions& options) {
  return after_warnings(engine_.extend(Input(batch).fields(), options));
}

IdRange Store::extend_streams(const TensorDict& batch, const std::optional<at::Tensor>& valid,
                              const WriteOptions& options) {
  const Input steps(batch);
  if (!valid) return after_warnings(engine_.extend_streams(steps.fields(), nullptr, options));
  TensorDict holder;
  holder.set("valid", *valid);
  const Input mask(holder);
  return after_warnings(engine_.extend_streams(steps.fields(), &mask.fields()[1], options));
}

int64_t Store::add_episode(const TensorDict& batch, const EpisodeOptions& options) {
  return after_warnings(
      engine_.add_episode(Input(batch).fields(), options.priority, options.complete));
}

IdRange Store::extend_from(const Store& source, const ExtendFromOptions& options) {
  return after_warnings(engine_.extend_from(source.engine_, options));
}

IdRange Store::extend_from(const Subset& source, const ExtendFromOptions& options) {
  return after_warnings(engine_.extend_from(source.engine(), options));
}

TensorDict Store::episode(int64_t id, const Keys& keys) const {
  return after_warnings(from_batch(engine_.episode(id, keys)));
}

at::Tensor Store::episode_ids(int64_t id) const { return tensor_of(engine_.episode_ids(id)); }

void Store::update_priority(const at::Tensor& ids, const at::Tensor& priority) {
  core::check_priority_shape(ids.sizes(), priority.sizes());
  const at::Tensor values = priority.detach().to(at::kCPU, at::kDouble).contiguous();
  engine_.update_priority(Ids(ids, "ids").given().values,
                          {values.const_data_ptr<double>(), static_cast<size_t>(values.numel())});
}

at::Tensor Store::priorities(const std::optional<at::Tensor>& ids) const {
  if (!ids) return tensor_of(engine_.priorities());
  return tensor_of(engine_.priorities(Ids(*ids, "ids").given().values)).view(ids->sizes());
}

IdRange Store::allocate(int64_t rows) { return after_warnings(engine_.allocate(rows)); }

at::Tensor Store::update(const at::Tensor& ids, const TensorDict& batch) {
  const Input input(batch);
  const core::FlatUpdate update(Ids(ids, "ids").given(), input.fields(), engine_.schema());
  return after_warnings(mask_of(engine_.update(update.ids(), update.fields()), update.shape()));
}

void Store::add_late_keys(const TensorDict& example, const LateKeyOptions& options) {
  engine_.add_late_keys(Input(example).fields(), options);
}

at::Tensor Store::fill(const at::Tensor& ids, const TensorDict& batch) {
  const Input input(batch);
  const core::FlatUpdate flat(Ids(ids, "ids").given(), input.fields(),
                              engine_.schema_with_late_keys());
  return after_warnings(mask_of(engine_.fill(flat.ids(), flat.fields()), flat.shape()));
}

at::Tensor Store::filled(const at::Tensor& ids, const Key& key) const {
  return mask_of(engine_.filled(Ids(ids, "ids").values(), {key}), ids.sizes());
}

void Store::assign(int64_t position, const TensorDict& row) {
  engine_.assign(position, Input(row).fields());
  give_warnings();
}

void Store::assign(const Slice& positions, const TensorDict& batch) {
  engine_.assign(positions, Input(batch).fields());
  give_warnings();
}

int64_t Store::hide(const HideOptions& rows) { return after_warnings(engine_.hide(rows)); }

int64_t Store::hide(const at::Tensor& ids) { return hide(HideOptions{Ids(ids, "ids").values()}); }

int64_t Store::unhide(const HideOptions& rows) { return after_warnings(engine_.unhide(rows)); }

int64_t Store::unhide(const at::Tensor& ids) {
  return unhide(HideOptions{Ids(ids, "ids").values()});
}

at::Tensor Store::hidden_ids() const { return tensor_of(engine_.hidden_ids()); }

TensorDict Store::sample(int64_t batch_size, const SampleOptions& options) const {
  return after_warnings(from_batch(engine_.sample(batch_size, options)));
}

TensorDict Store::operator[](int64_t position) const {
  return after_warnings(from_batch(engine_.take({&position, 1}), true));
}

TensorDict Store::operator[](const Slice& positions) const {
  return after_warnings(from_batch(engine_.slice(positions)));
}

TensorDict Store::take(const at::Tensor& positions, const Keys& keys) const {
  return after_warnings(
      from_batch(engine_.take(Ids(positions, "positions").one_per_row(engine_), keys)));
}

TensorDict Store::get(const at::Tensor& ids, const Keys& keys) const {
  return after_warnings(from_batch(engine_.get(Ids(ids, "ids").one_per_row(engine_), keys)));
}

TensorDict Store::view(std::optional<int64_t> start, std::optional<int64_t> stop,
                       const Keys& keys) const {
  return after_warnings(from_batch(engine_.view({start, stop}, keys)).lock_());
}

std::vector<TensorDict> Store::segments(const Keys& keys) const {
  std::vector<TensorDict> views;
  for (const core::Batch& batch : engine_.segments(keys))
    views.push_back(from_batch(batch).lock_());
  return after_warnings(std::move(views));
}

std::optional<std::map<Key, ColumnSpec>> Store::schema() const {
  const std::shared_ptr<const core::Schema> entries = engine_.schema();
  if (!entries) return std::nullopt;
  std::map<Key, ColumnSpec> columns;
  for (size_t i = 0; i < entries->size(); ++i) {
    const core::Entry& entry = (*entries)[i];
    if (entry.is_group) continue;
    ColumnSpec& column = columns[core::key_of(*entries, i)] = {.shape = entry.shape};
    if (entry.kind == core::Entry::Kind::value) continue;
    column.dtype = scalar_type_of(entry.dtype);
    if (entry.is_variable()) column.shape.insert(column.shape.end(), entry.rank, -1);
  }
  return columns;
}

void Store::flush() {
  engine_.flush();
  give_warnings();
}

void Store::close() {
  engine_.close();
  give_warnings();
}

void Store::add_key(const Key& key, const Value& example) {
  engine_.add_keys(Input(TensorDict().set(key, example)).fields());
}

void Store::drop_key(const Key& key) {
  engine_.drop_key(key);
  give_warnings();
}

Store open(const Path& path, Mode mode, const StoreOptions& options,
           const std::optional<TensorDict>& example) {
  return Store(
      core::Store::open(path, mode, options, example ? Input(*example).fields() : core::Fields()));
}

Store temporary(const StoreOptions& options, const std::optional<TensorDict>& example,
                const Path& dir) {
  return Store(
      core::Store::temporary(options, example ? Input(*example).fields() : core::Fields(), dir));
}

}  // namespace tdstore
