// A C++ module keeps its own handles on its tensors, and autograd saves those very tensors. So
// neither replacing the registered ones nor changing their data can make a functional call. Instead
// a dispatcher mode, which runs before autograd, exchanges the arguments of each operator.

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/csrc/autograd/graph_task.h>
#include <torch/library.h>

#include <unordered_map>

#include "store/torch/nn/weights.h"
#include "tdstore/nn.h"

namespace tdstore {
namespace {

// Torch keeps this key, which is above autograd and autocast, for modules' tensors to be stood in
// for by a library outside its core.
constexpr c10::DispatchKey kSwapKey = c10::DispatchKey::DeferredInit;

using Swaps = std::unordered_map<const c10::TensorImpl*, WeightPair>;

thread_local std::vector<const Swaps*> active_swaps;

void exchange(c10::IValue& argument) {
  if (argument.isTensor()) {
    for (auto swaps = active_swaps.rbegin(); swaps != active_swaps.rend(); ++swaps) {
      const auto found = (*swaps)->find(argument.unsafeToTensorImpl());
      if (found == (*swaps)->end()) continue;
      argument = found->second.given;
      return;
    }
  } else if (argument.isTensorList() || argument.isOptionalTensorList()) {
    const c10::impl::GenericList list = argument.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) {
      c10::IValue item = list.get(i);
      exchange(item);
      list.set(i, std::move(item));
    }
    argument = list;
  }
}

void call_with_swaps(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::impl::ExcludeDispatchKeyGuard only_once(kSwapKey);
  // A backward pass must use the tensors that its forward pass did.
  if (torch::autograd::get_current_graph_task_id() < 0)
    std::for_each(stack->end() - std::ssize(op.schema().arguments()), stack->end(), exchange);
  op.callBoxed(stack);
}

void register_mode() {
  static const auto* const registration = [] {
    auto* library = new torch::Library(torch::Library::IMPL, "_", kSwapKey, __FILE__, __LINE__);
    library->fallback(torch::CppFunction::makeFromBoxedFunction<call_with_swaps>());
    return library;
  }();
  static_cast<void>(registration);
}

}  // namespace

struct SwappedWeights::Scope {
  Swaps swaps;
  c10::impl::IncludeDispatchKeyGuard mode{kSwapKey};
};

SwappedWeights::SwappedWeights(const torch::nn::Module& module, const TensorDict& weights) {
  register_mode();
  Swaps swaps;
  for (const WeightPair& pair : pair_weights(module, weights))
    swaps.emplace(pair.own.unsafeGetTensorImpl(), pair);
  scope_.reset(new Scope{std::move(swaps)});
  active_swaps.push_back(&scope_->swaps);
}

SwappedWeights::~SwappedWeights() { std::erase(active_swaps, &scope_->swaps); }

}  // namespace tdstore
