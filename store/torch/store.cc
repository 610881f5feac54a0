#include "tdstore/store.h"

#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

#include "format/text.h"
#include "store/arguments.h"
#include "store/torch/contents.h"
#include "store/torch/convert.h"

namespace tdstore {
namespace {

// A sample repeats each id across its row's own batch size.
at::Tensor without_repeats(const at::Tensor& ids) {
  if (ids.dim() <= 1) return ids;
  if (ids.numel() == 0) return ids.reshape(-1);
  const at::Tensor rows = ids.flatten(1);
  return rows.eq(rows.narrow(1, 0, 1)).all().item<bool>() ? rows.select(1, 0) : ids;
}

std::vector<int64_t> to_indices(const at::Tensor& given) {
  const at::Tensor tensor = without_repeats(given);
  if (tensor.dim() > 1 || !at::isIntegralType(tensor.scalar_type(), false)) {
    fail<ArgumentError>("ids and positions must be integers in one dimension, not {} of shape {}",
                        c10::getDtypeNames(tensor.scalar_type()).first,
                        shape_text(tensor.sizes().vec()));
  }
  const at::Tensor plain = tensor.to(at::kCPU, at::kLong).contiguous();
  return {plain.const_data_ptr<int64_t>(), plain.const_data_ptr<int64_t>() + plain.numel()};
}

template <class T>
at::Tensor tensor_of(const std::vector<T>& values) {
  at::Tensor tensor = at::empty({std::ssize(values)}, c10::CppTypeToScalarType<T>::value);
  std::ranges::copy(values, tensor.mutable_data_ptr<T>());
  return tensor;
}

}  // namespace

void Store::give_warnings() const {
  for (const std::string& message : engine_.take_warnings()) TORCH_WARN(message);
}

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

TensorDict Store::episode(int64_t id, const Keys& keys) const {
  return after_warnings(from_batch(engine_.episode(id, keys)));
}

at::Tensor Store::episode_ids(int64_t id) const { return tensor_of(engine_.episode_ids(id)); }

void Store::update_priority(const at::Tensor& ids, const at::Tensor& priority) {
  core::check_priority_shape(ids.sizes(), priority.sizes());
  const at::Tensor values = priority.detach().to(at::kCPU, at::kDouble).contiguous();
  engine_.update_priority(to_indices(ids.reshape(-1)),
                          {values.const_data_ptr<double>(), static_cast<size_t>(values.numel())});
}

at::Tensor Store::priorities(const std::optional<at::Tensor>& ids) const {
  if (!ids) return tensor_of(engine_.priorities());
  return tensor_of(engine_.priorities(to_indices(ids->reshape(-1)))).view(ids->sizes());
}

IdRange Store::allocate(int64_t rows) { return after_warnings(engine_.allocate(rows)); }

at::Tensor Store::update(const at::Tensor& ids, const TensorDict& batch) {
  const std::shared_ptr<const core::Schema> entries = ids.dim() > 1 ? engine_.schema() : nullptr;
  const int64_t slice_dims = entries ? ids.dim() - std::ssize(entries->front().shape) : 0;
  if (slice_dims > 1 && begins_with(batch.batch_size(), ids.sizes().slice(0, slice_dims))) {
    const at::Tensor flat = ids.flatten(0, slice_dims - 1);
    Shape rows(batch.batch_size().begin() + slice_dims - 1, batch.batch_size().end());
    rows[0] = flat.size(0);
    return update(flat, batch.reshape(rows)).view(ids.sizes().slice(0, slice_dims));
  }
  const std::vector<bool> is_live = engine_.update(to_indices(ids), Input(batch).fields());
  at::Tensor mask = at::empty({std::ssize(is_live)}, at::kBool);
  std::ranges::copy(is_live, mask.mutable_data_ptr<bool>());
  return after_warnings(std::move(mask));
}

void Store::assign(int64_t position, const TensorDict& row) {
  engine_.assign(position, Input(row).fields());
  give_warnings();
}

void Store::assign(const Slice& positions, const TensorDict& batch) {
  engine_.assign(positions, Input(batch).fields());
  give_warnings();
}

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
  return after_warnings(from_batch(engine_.take(to_indices(positions), keys)));
}

TensorDict Store::get(const at::Tensor& ids, const Keys& keys) const {
  return after_warnings(from_batch(engine_.get(to_indices(ids), keys)));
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
