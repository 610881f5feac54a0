// Tensors under nested keys that share a batch size, with the vocabulary of Python's tensordict.
#pragma once

#include <ATen/core/Tensor.h>

#include <concepts>
#include <functional>
#include <initializer_list>
#include <memory>
#include <ostream>
#include <span>
#include <utility>
#include <variant>

#include "tdstore/entries.h"
#include "tdstore/listing.h"

namespace torch::nn {
class Module;
}

namespace tdstore {

class Value;

// A locked TensorDict was asked to change its structure.
struct LockedError : Error {
  using Error::Error;
};

// One for each batch dimension.
using DimNames = std::vector<std::optional<std::string>>;
// As for a tensor, from <ATen/TensorIndexing.h>: {0, Slice(1, 3), Ellipsis, None, tensor}.
using Index = at::ArrayRef<at::indexing::TensorIndex>;

enum class Entries : uint8_t {
  leaves,  // at every depth, without the nested TensorDicts themselves
  all,     // at every depth
  top,     // one level
};

// Like at::Tensor it is a handle: a copy refers to the same entries. Any number of threads may read
// one, but a change needs the only access to it. Dimensions always mean batch dimensions.
//
// Bad keys throw MissingKeyError, shapes that do not fit SchemaError, and positions and dimensions
// that do not exist OutOfRangeError. A write to several keys that throws may have reached some.
class TensorDict {
 public:
  // With a device, every tensor that is set is moved there.
  explicit TensorDict(Shape batch_size = {}, std::optional<at::Device> device = {},
                      DimNames names = {});
  TensorDict(std::initializer_list<std::pair<Key, Value>> entries, Shape batch_size,
             std::optional<at::Device> device = {}, DimNames names = {});

  const Shape& batch_size() const;
  int64_t dim() const { return std::ssize(batch_size()); }
  int64_t size(int64_t dim) const;
  int64_t numel() const;
  std::optional<at::Device> device() const;
  DimNames names() const;
  TensorDict& rename_(DimNames names);  // nested TensorDicts too; none removes them

  // ---- Keys

  // Creates the nested TensorDicts on the way. The value's shape must begin with the batch size,
  // and its dimension names must agree. A TensorDict or a single non-tensor value with too short
  // a batch size gets this one.
  TensorDict& set(const Key& key, Value value);
  TensorDict& del_(const Key& key);
  Value pop(const Key& key);
  // With `safe`, refuses to replace an entry.
  TensorDict& rename_key_(const Key& from, const Key& to, bool safe = false);
  // Sets each entry of `other`, and merges nested TensorDicts.
  TensorDict& update(const TensorDict& other);

  // These throw MissingKeyError if there is no entry of that kind.
  at::Tensor get(const Key& key) const;  // also the one component of a row's ragged entry
  at::Tensor operator[](const Key& key) const { return get(key); }
  TensorDict get_nested(const Key& key) const;
  template <std::derived_from<TensorDict> T>
  T get_nested(const Key& key) const;  // see typed.h
  NonTensor get_non_tensor(const Key& key) const;
  Ragged get_ragged(const Key& key) const;  // a tensor too
  std::optional<Value> find(const Key& key) const;
  bool contains(const Key& key) const;

  // In the order in which they were set. A lazy stack has the keys that all its members have.
  Listing<Key> keys(Entries which = Entries::leaves) const;
  Listing<Value> values(Entries which = Entries::leaves) const;
  PairListing<Key, Value> items(Entries which = Entries::leaves) const;

  // ---- New TensorDicts of the same tensors

  TensorDict copy() const;
  TensorDict empty(bool recurse = false) const;  // `recurse` keeps the nested TensorDicts
  TensorDict select(const Keys& keys, bool strict = true) const;
  TensorDict exclude(const Keys& keys) const;
  TensorDict flatten_keys(std::string_view separator = ".") const;
  TensorDict unflatten_keys(std::string_view separator = ".") const;
  TensorDict with_batch_size(const Shape& batch_size) const;

  // ---- Indices and shapes. They give views wherever the same call on a tensor would.

  TensorDict operator[](int64_t position) const;
  TensorDict operator[](const Slice& positions) const;
  TensorDict operator[](const at::Tensor& positions_or_mask) const;
  TensorDict index(Index index) const;

  TensorDict view(const Shape& batch_size) const;
  TensorDict reshape(const Shape& batch_size) const;
  TensorDict expand(const Shape& batch_size) const;
  TensorDict permute(const Shape& dims) const;
  TensorDict transpose(int64_t dim0, int64_t dim1) const;
  TensorDict squeeze(std::optional<int64_t> dim = {}) const;
  TensorDict unsqueeze(int64_t dim) const;
  std::vector<TensorDict> unbind(int64_t dim = 0) const;
  std::vector<TensorDict> split(int64_t size, int64_t dim = 0) const;
  std::vector<TensorDict> split_with_sizes(const Shape& sizes, int64_t dim = 0) const;
  std::vector<TensorDict> chunk(int64_t chunks, int64_t dim = 0) const;

  // ---- Writes into existing tensors, which a locked TensorDict allows

  TensorDict& set_(const Key& key, const Value& value);
  TensorDict& set_at_(const Key& key, const Value& value, Index index);
  TensorDict& update_(const TensorDict& other);  // every key of `other` must be here
  // Python's td[index] = rows. A key that only `rows` has is first added, as zeros or None.
  TensorDict& index_put_(Index index, const TensorDict& rows);
  // These leave non-tensor entries alone.
  TensorDict& index_put_(Index index, const at::Scalar& value);
  TensorDict& fill_(const Key& key, const at::Scalar& value);
  TensorDict& zero_();

  // ---- Each tensor, and each component of a ragged entry

  // A result must keep the batch size. An undefined one drops a tensor's key.
  TensorDict apply(const std::function<at::Tensor(const at::Tensor&)>& function) const;
  TensorDict apply(const std::function<at::Tensor(const at::Tensor&, const at::Tensor&)>& function,
                   const TensorDict& other) const;
  TensorDict named_apply(
      const std::function<at::Tensor(const Key&, const at::Tensor&)>& function) const;
  TensorDict clone() const;
  TensorDict detach() const;
  // Also stacks lazy stacks. Entries whose shapes differ become ragged.
  TensorDict contiguous() const;
  TensorDict to(at::Device device, bool non_blocking = false) const;
  TensorDict to(at::ScalarType dtype) const;

  // For the results of comparisons.
  bool all() const;
  bool any() const;
  // The same batch size, keys, dtypes, shapes and values.
  bool equal(const TensorDict& other) const;

  // ---- Locking

  // Nested TensorDicts too. Until then they cannot be unlocked by themselves.
  TensorDict& lock_();
  TensorDict& unlock_();
  bool is_locked() const;

  // ---- Lazy stacks

  std::optional<int64_t> stack_dim() const;  // none unless this is one; unbind gives its members

  // ---- Files. Each result is locked, and writes into its tensors reach the files at `path`.

  TensorDict memmap(const Path& path) const;
  TensorDict memmap_like(const Path& path) const;  // of zeros; this one's tensors are not read

  // ---- Modules. See nn.h.

  // The module's own parameters and buffers, nested as its children are.
  static TensorDict from_module(const torch::nn::Module& module);
  // Makes the module's tensors share these ones' memory, and returns what they had, which can be
  // put back in the same way. A key or shape that the module lacks throws, with nothing changed.
  TensorDict to_module(torch::nn::Module& module) const;

 private:
  friend struct TensorDictAccess;
  friend class Value;
  struct Contents;
  TensorDict(std::shared_ptr<Contents> contents, std::shared_ptr<const std::any> origin)
      : contents_(std::move(contents)), origin_(std::move(origin)) {}

  std::shared_ptr<Contents> contents_;
  std::shared_ptr<const std::any> origin_;  // the derived object that this was when it was nested
};

// An entry of a TensorDict.
class Value : public std::variant<at::Tensor, TensorDict, NonTensor, Ragged> {
 public:
  Value(at::Tensor tensor) : variant(std::move(tensor)) {}
  Value(TensorDict nested) : variant(std::move(nested)) {}
  Value(NonTensor values) : variant(std::move(values)) {}
  Value(Ragged tensors) : variant(std::move(tensors)) {}
  template <std::derived_from<TensorDict> T>
    requires(!std::same_as<T, TensorDict> && std::copy_constructible<T>)
  Value(T nested) : variant(std::in_place_type<TensorDict>, nested) {
    static_cast<TensorDict&>(nested) = TensorDict();
    std::get<TensorDict>(*this).origin_ = std::make_shared<std::any>(std::move(nested));
  }

  // Each is null for the other kinds.
  const at::Tensor* tensor() const { return std::get_if<at::Tensor>(this); }
  const TensorDict* nested() const { return std::get_if<TensorDict>(this); }
  const NonTensor* non_tensor() const { return std::get_if<NonTensor>(this); }
  const Ragged* ragged() const { return std::get_if<Ragged>(this); }

  // A tensor's sizes, or else the batch size.
  at::IntArrayRef shape() const;
};

template <std::derived_from<TensorDict> T>
T TensorDict::get_nested(const Key& key) const {
  TensorDict nested = get_nested(key);
  const T* origin = std::any_cast<T>(nested.origin_.get());
  T typed = origin != nullptr ? *origin : T();
  static_cast<TensorDict&>(typed) = std::move(nested);
  return typed;
}

// Both copy, and need the same keys and shapes. Non-tensor values may be anything.
TensorDict stack(const std::vector<TensorDict>& parts, int64_t dim = 0);
TensorDict cat(const std::vector<TensorDict>& parts, int64_t dim = 0);
// Holds its members as they are, so they need only share a batch size. `get` stacks a copy of one
// key, and writes reach the members.
TensorDict lazy_stack(const std::vector<TensorDict>& members, int64_t dim = 0);

// Element by element, to a TensorDict of masks. Non-tensor values have only == and !=.
TensorDict operator==(const TensorDict& left, const TensorDict& right);
TensorDict operator!=(const TensorDict& left, const TensorDict& right);
TensorDict operator<(const TensorDict& left, const TensorDict& right);
TensorDict operator<=(const TensorDict& left, const TensorDict& right);
TensorDict operator>(const TensorDict& left, const TensorDict& right);
TensorDict operator>=(const TensorDict& left, const TensorDict& right);
// These leave non-tensor entries out.
TensorDict operator==(const TensorDict& left, const at::Scalar& right);
TensorDict operator!=(const TensorDict& left, const at::Scalar& right);
TensorDict operator<(const TensorDict& left, const at::Scalar& right);
TensorDict operator<=(const TensorDict& left, const at::Scalar& right);
TensorDict operator>(const TensorDict& left, const at::Scalar& right);
TensorDict operator>=(const TensorDict& left, const at::Scalar& right);

// Keys, dtypes and shapes, without the values.
std::ostream& operator<<(std::ostream& out, const TensorDict& td);

// Writes tensordict's memmap directory, atomically replacing an earlier save. Refuses any other
// folder that is not empty. Thread-safe; saves to one path take turns.
void save(const TensorDict& td, const Path& path, const SaveOptions& options = {});

// Maps a memmap directory, a store, a .tdz archive or a consolidated file, and locks the result.
// The tensors keep their mappings alive. A pickled or unbatched entry is an UnsupportedError that
// names the key; LoadOptions::keys leaves it out.
TensorDict load(const Path& path, const LoadOptions& options = {});
// The same, copied to a device. Only the CPU allows LoadOptions::write_through.
TensorDict load(const Path& path, at::Device device, const LoadOptions& options = {});

}  // namespace tdstore
