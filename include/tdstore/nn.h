// TensorDicts and torch::nn. It includes much of LibTorch, which the other headers do not.
#pragma once

#include <torch/nn/module.h>

#include <tuple>

#include "tdstore/tensordict.h"

namespace tdstore {

// A TensorDict that is a module. Its floating-point and complex tensors are parameters and the
// others buffers, also after a change through a nested TensorDict. As with any module, an optimiser
// knows only the parameters that it was given. Writes in place need no NoGradGuard.
//
// It shares the memory of the tensors that it is given, but not their nested TensorDicts. One
// tensor under several keys is one parameter. Indexing and the like give plain TensorDicts, through
// which gradients flow back. Threads may use it as they may a TensorDict.
class TensorDictParams : public TensorDict, public torch::nn::Module {
 public:
  // With `no_convert`, the parameters are just the leaves that already require gradients.
  explicit TensorDictParams(const TensorDict& source, bool no_convert = false);
  TensorDictParams(const TensorDictParams&) = delete;
  TensorDictParams& operator=(const TensorDictParams&) = delete;
  ~TensorDictParams() override;

  // `to` and `clone` below are the module's. This gives the TensorDict's.
  const TensorDict& tensordict() const { return *this; }
  using TensorDict::apply;

  // In place. A dtype applies to floating-point tensors only.
  void to(at::Device device, at::ScalarType dtype, bool non_blocking = false) override;
  void to(at::ScalarType dtype, bool non_blocking = false) override;
  void to(at::Device device, bool non_blocking = false) override;
  std::shared_ptr<torch::nn::Module> clone(
      const std::optional<at::Device>& device = {}) const override;

  friend std::ostream& operator<<(std::ostream& out, const TensorDictParams& params) {
    return out << params.tensordict();
  }

 private:
  struct Registry;
  void clone_(torch::nn::Module& other, const std::optional<at::Device>& device) override;
  void copy_from(const TensorDictParams& other, const std::optional<at::Device>& device);
  void convert(std::optional<at::Device> device, std::optional<at::ScalarType> dtype,
               bool non_blocking);

  std::unique_ptr<Registry> registry_;
};

// A functional call. While this lives, operators on this thread read `weights` in place of the
// module's tensors, and gradients flow to `weights`, also in a backward pass that comes later. The
// module does not change, so threads can call one module with different weights.
//
// Keys and shapes are checked as by TensorDict::to_module. Code that bypasses torch's operators,
// through data_ptr or as an input of a custom autograd function, still has the module's own
// tensors. It must be destroyed on the thread that made it, and the module must outlive it.
class SwappedWeights {
 public:
  [[nodiscard]] SwappedWeights(const torch::nn::Module& module, const TensorDict& weights);
  SwappedWeights(const SwappedWeights&) = delete;
  SwappedWeights& operator=(const SwappedWeights&) = delete;
  ~SwappedWeights();

 private:
  struct Scope;
  std::unique_ptr<Scope> scope_;
};

// Calls a module or a function on the tensors under `in_keys`, and sets `out_keys` to its results:
// a tensor, or a tuple or vector of them. The out key "_" drops its result. Copies share the
// module, and `forward` is as thread-safe as the module is.
class TensorDictModule : public torch::nn::Module {
 public:
  // A module holder, a shared_ptr to a module, or a function. It takes up to six tensors, or one
  // std::vector of them.
  template <class Callable>
  TensorDictModule(Callable callable, Keys in_keys, Keys out_keys)
      : TensorDictModule(std::move(in_keys), std::move(out_keys)) {
    if constexpr (requires { callable.ptr(); }) {
      wrap_module(callable.ptr());
    } else if constexpr (std::is_convertible_v<Callable, std::shared_ptr<torch::nn::Module>>) {
      wrap_module(std::move(callable));
    } else {
      wrap(std::move(callable));
    }
  }

  // Writes into `td`, and returns it.
  TensorDict forward(TensorDict td) const;
  TensorDict operator()(TensorDict td) const { return forward(std::move(td)); }

  const Keys& in_keys() const { return in_keys_; }
  const Keys& out_keys() const { return out_keys_; }

 private:
  friend class TensorDictSequential;
  using Tensors = std::vector<at::Tensor>;
  static constexpr size_t kMostArguments = 6;

  TensorDictModule(Keys in_keys, Keys out_keys);
  [[noreturn]] void fail_arguments() const;

  static Tensors listed(at::Tensor result) { return {std::move(result)}; }
  static Tensors listed(Tensors results) { return results; }
  template <class... Parts>
  static Tensors listed(const std::tuple<Parts...>& results) {
    Tensors all;
    const auto append = [&](const Tensors& some) {
      all.insert(all.end(), some.begin(), some.end());
    };
    std::apply([&](const Parts&... parts) { (append(listed(parts)), ...); }, results);
    return all;
  }

  template <class Wrapped>
  struct Forward {
    template <class... Inputs>
    auto operator()(Inputs&... inputs) const
        -> decltype(std::declval<Wrapped&>().forward(inputs...)) {
      return module->forward(inputs...);
    }
    std::shared_ptr<Wrapped> module;
  };

  template <class Wrapped>
  void wrap_module(std::shared_ptr<Wrapped> module) {
    register_module("module", module);
    wrap(Forward<Wrapped>{std::move(module)});
  }

  // Tries one more argument at a time, up to the number of in keys.
  template <class Function, size_t... kIndex>
  void wrap(Function function, std::index_sequence<kIndex...> /*tried*/ = {}) {
    if constexpr (std::is_invocable_v<Function&, decltype(std::declval<Tensors&>()[kIndex])...>) {
      if (in_keys_.size() == sizeof...(kIndex)) {
        call_ = [function]([[maybe_unused]] Tensors& inputs) mutable {
          return listed(function(inputs[kIndex]...));
        };
        return;
      }
    }
    if constexpr (sizeof...(kIndex) < kMostArguments) {
      wrap(std::move(function), std::make_index_sequence<sizeof...(kIndex) + 1>());
    } else if constexpr (!std::is_invocable_v<Function&, at::Tensor&>) {
      wrap_for_vector(std::move(function));
    } else {
      fail_arguments();
    }
  }

  template <class Function>
  void wrap_for_vector(Function function) {
    if constexpr (std::is_invocable_v<Function&, Tensors&>) {
      call_ = [function](Tensors& inputs) mutable { return listed(function(inputs)); };
    } else {
      fail_arguments();
    }
  }

  Keys in_keys_;
  Keys out_keys_;
  std::function<Tensors(Tensors&)> call_;
  std::vector<std::shared_ptr<TensorDictModule>> stages_;  // instead of `call_`, in a sequence
};

// Runs its stages in turn on one TensorDict. Its in keys are those that no earlier stage writes.
class TensorDictSequential : public TensorDictModule {
 public:
  explicit TensorDictSequential(const std::vector<TensorDictModule>& stages);
  TensorDictSequential(std::initializer_list<TensorDictModule> stages)
      : TensorDictSequential(std::vector(stages)) {}
};

}  // namespace tdstore
