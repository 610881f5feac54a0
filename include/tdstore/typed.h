// A TensorDict with a type of your own:
//
//   struct Transition : tdstore::TypedTensorDict<Transition> {
//     using TypedTensorDict::TypedTensorDict;
//     at::Tensor reward() const { return get({"next", "reward"}); }
//     double gamma = 0.99;
//   };
#pragma once

#include "tdstore/tensordict.h"

namespace tdstore {

// Each operation that makes a TensorDict makes a `Self`, whose other members are copies of the
// source's: of the first part's, when several are joined.
//
// Set as an entry, it keeps its type and a copy of those members through the parent's operations,
// and get_nested<Self>(key) gives it back. Files hold neither, so any other entry, like any
// TensorDict given to the constructor, gets default members.
template <class Self>
class TypedTensorDict : public TensorDict {
 public:
  using TensorDict::TensorDict;
  // NOLINTBEGIN(bugprone-crtp-constructor-accessibility): `Self` inherits them
  TypedTensorDict() : TensorDict() {}
  explicit TypedTensorDict(TensorDict td) : TensorDict(std::move(td)) {}
  // NOLINTEND(bugprone-crtp-constructor-accessibility)

  // This object's members around other entries.
  Self with_entries(TensorDict td) const {
    Self result = static_cast<const Self&>(*this);
    static_cast<TensorDict&>(result) = std::move(td);
    return result;
  }

  Self& set(const Key& key, Value value) {
    TensorDict::set(key, std::move(value));
    return static_cast<Self&>(*this);
  }

  Self copy() const { return like(base().copy()); }
  Self empty(bool recurse = false) const { return like(base().empty(recurse)); }
  Self select(const Keys& keys, bool strict = true) const {
    return like(base().select(keys, strict));
  }
  Self exclude(const Keys& keys) const { return like(base().exclude(keys)); }
  Self flatten_keys(std::string_view separator = ".") const {
    return like(base().flatten_keys(separator));
  }
  Self unflatten_keys(std::string_view separator = ".") const {
    return like(base().unflatten_keys(separator));
  }
  Self with_batch_size(const Shape& size) const { return like(base().with_batch_size(size)); }

  at::Tensor operator[](const Key& key) const { return get(key); }
  Self operator[](int64_t position) const { return like(base()[position]); }
  Self operator[](const Slice& positions) const { return like(base()[positions]); }
  Self operator[](const at::Tensor& positions) const { return like(base()[positions]); }
  Self index(Index index) const { return like(base().index(index)); }

  Self view(const Shape& size) const { return like(base().view(size)); }
  Self reshape(const Shape& size) const { return like(base().reshape(size)); }
  Self expand(const Shape& size) const { return like(base().expand(size)); }
  Self permute(const Shape& dims) const { return like(base().permute(dims)); }
  Self transpose(int64_t dim0, int64_t dim1) const { return like(base().transpose(dim0, dim1)); }
  Self squeeze(std::optional<int64_t> dim = {}) const { return like(base().squeeze(dim)); }
  Self unsqueeze(int64_t dim) const { return like(base().unsqueeze(dim)); }
  std::vector<Self> unbind(int64_t dim = 0) const { return like(base().unbind(dim)); }
  std::vector<Self> split(int64_t size, int64_t dim = 0) const {
    return like(base().split(size, dim));
  }
  std::vector<Self> split_with_sizes(const Shape& sizes, int64_t dim = 0) const {
    return like(base().split_with_sizes(sizes, dim));
  }
  std::vector<Self> chunk(int64_t chunks, int64_t dim = 0) const {
    return like(base().chunk(chunks, dim));
  }

  template <class... Arguments>
  Self apply(const Arguments&... arguments) const {
    return like(base().apply(arguments...));
  }
  template <class Function>
  Self named_apply(const Function& function) const {
    return like(base().named_apply(function));
  }
  Self clone() const { return like(base().clone()); }
  Self detach() const { return like(base().detach()); }
  Self contiguous() const { return like(base().contiguous()); }
  Self to(at::Device device, bool non_blocking = false) const {
    return like(base().to(device, non_blocking));
  }
  Self to(at::ScalarType dtype) const { return like(base().to(dtype)); }
  Self memmap(const Path& path) const { return like(base().memmap(path)); }
  Self memmap_like(const Path& path) const { return like(base().memmap_like(path)); }

 private:
  const TensorDict& base() const { return *this; }
  Self like(TensorDict td) const { return with_entries(std::move(td)); }
  std::vector<Self> like(std::vector<TensorDict> parts) const {
    std::vector<Self> typed;
    typed.reserve(parts.size());
    for (TensorDict& part : parts) typed.push_back(like(std::move(part)));
    return typed;
  }
};

template <class T>
concept Typed = std::derived_from<T, TypedTensorDict<T>>;

namespace detail {
template <class Parts>
auto join(TensorDict (*operation)(const std::vector<TensorDict>&, int64_t), const Parts& parts,
          int64_t dim) {
  TensorDict joined = operation({parts.begin(), parts.end()}, dim);  // throws if there are none
  return parts.begin()->with_entries(std::move(joined));
}
}  // namespace detail

template <Typed T>
T stack(const std::vector<T>& parts, int64_t dim = 0) {
  return detail::join(tdstore::stack, parts, dim);
}
template <Typed T>
T stack(std::initializer_list<T> parts, int64_t dim = 0) {
  return detail::join(tdstore::stack, parts, dim);
}
template <Typed T>
T cat(const std::vector<T>& parts, int64_t dim = 0) {
  return detail::join(tdstore::cat, parts, dim);
}
template <Typed T>
T cat(std::initializer_list<T> parts, int64_t dim = 0) {
  return detail::join(tdstore::cat, parts, dim);
}
template <Typed T>
T lazy_stack(const std::vector<T>& members, int64_t dim = 0) {
  return detail::join(tdstore::lazy_stack, members, dim);
}
template <Typed T>
T lazy_stack(std::initializer_list<T> members, int64_t dim = 0) {
  return detail::join(tdstore::lazy_stack, members, dim);
}

}  // namespace tdstore
