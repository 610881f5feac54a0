// The C++ side of tensordict_ops.py, which has the same cases and takes turns with it. Each line of
// input is a number of calls and a case, and the answer is the nanoseconds that they took.

#include <ATen/Parallel.h>
#include <torch/nn/modules/linear.h>

#include <chrono>
#include <iostream>
#include <map>

#include "tdstore/nn.h"

namespace {

using at::indexing::Ellipsis;
using at::indexing::None;
using tdstore::Entries;
using tdstore::Key;
using tdstore::Shape;
using tdstore::TensorDict;
using tdstore::TensorDictModule;

template <class T>
void use(const T& value) {
  asm volatile("" : : "r"(&value) : "memory");
}

template <class Range>
void visit(const Range& range) {
  for (const auto& item : range) use(item);
}

Key chain(int depth) {
  Key key;
  for (int i = 0; i < depth; ++i) key.names.push_back(std::to_string(i));
  return key;
}

TensorDict deep_tree(const Shape& size) {
  TensorDict td(size);
  for (int depth = 1; depth < 20; ++depth) td.set(chain(depth).child("t"), torch::zeros(size));
  return td;
}

TensorDict wide_level(int keys, const Shape& shape, const Shape& size) {
  TensorDict td(size);
  for (int i = 0; i < keys; ++i) td.set(std::to_string(i), torch::zeros(shape));
  return td;
}

void serve(const tdstore::Path& folder) {
  const at::Tensor a = torch::zeros({3, 4, 5});
  const at::Tensor leaf = torch::zeros({3, 4});
  const at::Tensor positions = torch::tensor({0, 2});
  const at::Tensor mask = torch::tensor({true, false, true});
  const Key branch = chain(19);
  const Key last = branch.child("t");
  TensorDict small({{"a", a.clone()}, {{"b", "b1"}, a.clone()}}, {3, 4});
  const TensorDict other = small.clone();
  const TensorDict row = other[1];
  const TensorDict rows = other[positions];
  const TensorDict wide = wide_level(100, {3, 4}, {3, 4});
  TensorDict deep = deep_tree({3, 4});
  const TensorDict locked = deep_tree({3, 4}).lock_();
  const TensorDict flat = deep.flatten_keys();
  const TensorDict long_deep = deep_tree({3, 20});
  const TensorDict lazy = tdstore::lazy_stack(deep_tree({3, 10}).unbind(1), 1);
  const TensorDict mapped = wide_level(30, {1000, 8}, {1000}).memmap(folder / "cpp");
  const TensorDictModule module(torch::nn::Linear(4, 4), {"x"}, {"y"});
  const tdstore::TensorDictSequential sequence{
      module, TensorDictModule(torch::nn::Linear(4, 4), {"y"}, {"z"})};
  const TensorDict weights = TensorDict::from_module(sequence).detach().clone();
  const TensorDict input({{"x", leaf}}, {3});

  const std::map<std::string, std::function<void()>> cases{
      {"create empty", [&] { use(TensorDict({3, 4})); }},
      {"create two keys", [&] { use(TensorDict({{"a", a}, {"b", a}}, {3, 4})); }},
      {"create nested", [&] { use(TensorDict({{"a", a}, {{"b", "b1"}, a}}, {3, 4})); }},
      {"get", [&] { use(small.get("a")); }},
      {"get nested", [&] { use(deep.get_nested(branch)); }},
      {"get nested leaf", [&] { use(deep.get(last)); }},
      {"get from lazy stack", [&] { use(lazy.get(last)); }},
      {"set nested", [&] { deep.set(last, leaf); }},
      {"set nested in place", [&] { small.set_({"b", "b1"}, a); }},
      {"keys", [&] { visit(wide.keys(Entries::top)); }},
      {"keys nested", [&] { visit(deep.keys(Entries::all)); }},
      {"keys nested locked", [&] { visit(locked.keys(Entries::all)); }},
      {"keys of leaves", [&] { visit(deep.keys()); }},
      {"values", [&] { visit(wide.values(Entries::top)); }},
      {"values nested", [&] { visit(deep.values(Entries::all)); }},
      {"items", [&] { visit(wide.items(Entries::top)); }},
      {"items nested", [&] { visit(deep.items(Entries::all)); }},
      {"items nested locked", [&] { visit(locked.items(Entries::all)); }},
      {"membership", [&] { use(wide.contains("a")); }},
      {"membership nested", [&] { use(deep.contains(last)); }},
      {"lock and unlock", [&] { deep.lock_().unlock_(); }},
      {"flatten keys", [&] { use(deep.flatten_keys()); }},
      {"unflatten keys", [&] { use(flat.unflatten_keys()); }},
      {"clone", [&] { use(small.clone()); }},
      {"index int", [&] { use(small[1]); }},
      {"index slice and int", [&] { use(small.index({at::indexing::Slice(), 1})); }},
      {"index ellipsis", [&] { use(small.index({Ellipsis, 1})); }},
      {"index None", [&] { use(small.index({None, at::indexing::Slice(), 1})); }},
      {"index tensor", [&] { use(small[positions]); }},
      {"index mask", [&] { use(small[mask]); }},
      {"write at int", [&] { small.index_put_({1}, row); }},
      {"write at tensor", [&] { small.index_put_({positions}, rows); }},
      {"update", [&] { use(small.clone().update(other)); }},
      {"update in place", [&] { small.update_(other); }},
      {"select", [&] { use(deep.select({last})); }},
      {"exclude", [&] { use(deep.exclude({last})); }},
      {"apply", [&] { use(deep.apply([](const at::Tensor& tensor) { return tensor; })); }},
      {"unbind", [&] { use(deep.unbind(0)); }},
      {"unbind lazy stack", [&] { use(lazy.unbind(0)); }},
      {"stack", [&] { use(tdstore::stack({deep, deep, deep, deep})); }},
      {"cat", [&] { use(tdstore::cat({deep, deep, deep, deep})); }},
      {"split", [&] { use(long_deep.split(2, 1)); }},
      {"reshape", [&] { use(deep.reshape({-1})); }},
      {"memmap index int", [&] { use(mapped[1]); }},
      {"memmap index tensor", [&] { use(mapped[positions]); }},
      {"module call", [&] { use(module(input)); }},
      {"sequential call", [&] { use(sequence(input)); }},
      {"functional call",
       [&] {
         const tdstore::SwappedWeights swap(sequence, weights);
         use(sequence(input));
       }},
  };

  std::string name;
  for (int64_t calls = 0; std::getline(std::cin >> calls >> std::ws, name);) {
    const std::function<void()>& call = cases.at(name);
    const auto start = std::chrono::steady_clock::now();
    for (int64_t i = 0; i < calls; ++i) call();
    std::cout << std::chrono::nanoseconds(std::chrono::steady_clock::now() - start).count() << '\n'
              << std::flush;
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("run bench/tensordict_ops.py instead");
  at::set_num_threads(1);
  serve(argv[1]);
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
