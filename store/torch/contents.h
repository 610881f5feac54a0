// Inside a TensorDict, and the primitives that its operations are built on.
#pragma once

#include <c10/util/FunctionRef.h>

#include <atomic>
#include <string>
#include <unordered_map>
#include <vector>

#include "format/text.h"
#include "tdstore/tensordict.h"

namespace tdstore {

// The names of one level. TensorDicts that are made from one another share it until one changes.
class Layout {
 public:
  const Keys& keys() const { return keys_; }
  const std::string& name(size_t position) const { return keys_[position].names[0]; }
  std::optional<size_t> find(const std::string& name) const;
  void add(const std::string& name);
  void erase(size_t position);

 private:
  Keys keys_;
  // Only for many entries; a few are found faster by looking at each.
  std::unordered_map<std::string, size_t> positions_;
};

// Hears of every change of structure in the tree of a TensorDictParams.
struct Watcher {
  std::function<void()> refresh;
  int pauses = 0;
};

// The batch size never changes, so an entry that fitted when it was set always does.
struct TensorDict::Contents {
  Contents();
  Contents(const Contents&) = delete;
  Contents& operator=(const Contents&) = delete;
  ~Contents();

  bool is_stack() const { return stack_dim >= 0; }
  size_t size() const { return values->size(); }
  const Value& operator[](size_t position) const { return (*values)[position]; }
  const TensorDict& member(size_t position) const { return *(*values)[position].nested(); }
  const std::string& name(size_t position) const { return layout->name(position); }
  const Value* find(const std::string& name) const;

  // Without any check.
  void put(const std::string& name, Value value);
  void replace(size_t position, Value value);
  void erase(const std::string& name);

  Shape batch_size;
  DimNames names;  // empty if no dimension has one
  std::optional<at::Device> device;
  // Both are copied on write. A lazy stack has no names here, and its members as the values.
  std::shared_ptr<Layout> layout;
  std::shared_ptr<std::vector<Value>> values;
  int64_t stack_dim = -1;
  bool is_locked = false;
  std::atomic<int> locked_parents{0};
  std::weak_ptr<Watcher> watcher;
};

struct TensorDictAccess {
  using Contents = TensorDict::Contents;
  static Contents& of(const TensorDict& td) { return *td.contents_; }
  // No entries yet, but the model's device and derived type.
  static TensorDict like(const TensorDict& model, Shape batch_size, DimNames names);
};

using Contents = TensorDictAccess::Contents;
inline Contents& contents_of(const TensorDict& td) { return TensorDictAccess::of(td); }

// Makes several changes of structure count as one for a watcher.
class OneChange {
 public:
  explicit OneChange(const Contents& contents);
  OneChange(const OneChange&) = delete;
  OneChange& operator=(const OneChange&) = delete;
  ~OneChange();

 private:
  std::shared_ptr<Watcher> watcher_;
};

// The way from the root to an entry, which becomes a Key only for a message.
struct Trail {
  Key key() const;
  std::string text() const { return quote_key(key()); }
  Trail child(const std::string& inner) const { return {this, &inner}; }

  const Trail* parent = nullptr;
  const std::string* name = nullptr;
};

// Call it from a handler of c10::Error. Rethrows, with the key unless memory ran out.
[[noreturn]] void blame(const c10::Error& error, const Trail& trail);

// The model's keys, with values that the caller knows to fit.
TensorDict with_values(const TensorDict& model, Shape batch_size, DimNames names,
                       std::vector<Value> values);
// Of members that share a batch size.
TensorDict make_stack(const TensorDict& model, std::vector<Value> members, int64_t dim,
                      std::optional<std::string> name);
TensorDict map_members(const TensorDict& stack,
                       c10::function_ref<TensorDict(const TensorDict&)> function);
// The same tree around new leaves, which must keep the batch size. No result drops the key.
using LeafFunction = c10::function_ref<std::optional<Value>(const Value&, const Trail&)>;
TensorDict map_leaves(const TensorDict& td, LeafFunction function, const Trail& trail = {});
// Also visits what only some members of a lazy stack have.
void visit_leaves(const TensorDict& td, c10::function_ref<void(const Value&, const Trail&)> visit,
                  const Trail& trail = {});

// One level of a lazy stack as plain entries, or else `td` itself. Throws SchemaError rather than
// lose a key that only some members have.
TensorDict stacked(const TensorDict& td, const Trail& trail = {});
// What a lazy stack gives for the entries that its members hold under one key.
Value stack_lazily(const TensorDict& stack, std::vector<Value> parts, const Trail& trail);

// Throws ArgumentError if `nested` is too deep, or holds `parent`.
void check_nesting(const TensorDict& parent, const TensorDict& nested, const Trail& trail);
// The value as `parent` can hold it. May give the parent the value's dimension names.
Value fit(const TensorDict& parent, Value value, const Trail& trail);
// For a tree whose tensors are all there.
void set_device(const TensorDict& td, at::Device device);
void check_unlocked(const TensorDict& td, const Trail& trail);
TensorDict keeping_lock(const TensorDict& source, TensorDict result);

inline bool begins_with(at::IntArrayRef shape, at::IntArrayRef prefix) {
  return shape.size() >= prefix.size() && shape.slice(0, prefix.size()) == prefix;
}
inline std::string sizes_text(at::IntArrayRef shape) {
  return shape_text({shape.data(), shape.size()});
}
const char* kind_text(const Value& value);
std::optional<std::string> name_of_dim(const DimNames& names, int64_t dim);
// From Python's negative form. `rank` is the number of choices.
int64_t checked_dim(int64_t dim, int64_t rank);
at::Device with_index(at::Device device);

}  // namespace tdstore
