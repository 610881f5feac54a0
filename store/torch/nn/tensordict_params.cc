// TensorDictParams registers its tree anew after each change of structure, because
// Module::parameters is not virtual and so cannot be worked out on demand.

#include <c10/core/InferenceMode.h>

#include <unordered_map>

#include "store/torch/contents.h"
#include "tdstore/nn.h"

namespace tdstore {
namespace {

using Impl = const c10::TensorImpl*;

Impl impl_of(const at::Tensor& tensor) { return tensor.unsafeGetTensorImpl(); }

bool can_learn(const at::Tensor& tensor) {
  return tensor.is_floating_point() || tensor.is_complex();
}

// Torch refuses an empty name, and one with a dot.
std::string member_name(const std::string& name) {
  std::string escaped;
  for (const char c : name) escaped += c == '.' ? "%2E" : c == '%' ? "%25" : std::string(1, c);
  return name.empty() ? "%" : escaped;
}

}  // namespace

struct TensorDictParams::Registry {
  struct Member {
    at::Tensor tensor;
    bool is_parameter = false;
    at::Tensor source{};  // held while its address is a key
  };
  using Members = std::unordered_map<Impl, Member>;

  // A tensor that was registered before stays as it is, even if the user has frozen it since.
  Member member_for(const at::Tensor& tensor) const {
    if (const auto known = members.find(impl_of(tensor)); known != members.end())
      return known->second;
    if (tensor.requires_grad() && tensor.is_leaf()) return {tensor, true};
    if (no_convert || !can_learn(tensor)) return {tensor, false};
    const c10::InferenceMode normal_tensors(false);
    return {(tensor.is_inference() ? tensor.clone() : tensor.detach()).set_requires_grad(true),
            true};
  }

  void add(tdstore::Contents& node, torch::nn::Module& module, Members& added) {
    node.watcher = watcher;
    for (size_t i = 0; i < node.size(); ++i) {
      const std::string name = node.is_stack() ? std::to_string(i) : member_name(node.name(i));
      if (const TensorDict* nested = node[i].nested()) {
        if (contents_of(*nested).watcher.lock() != watcher) node.replace(i, nested->copy());
        add(contents_of(*node[i].nested()),
            *module.register_module(name, std::make_shared<torch::nn::Module>("TensorDict")),
            added);
      } else if (node[i].tensor() != nullptr) {
        const at::Tensor given = *node[i].tensor();
        const Member member = member_for(given);
        members.emplace(impl_of(given),
                        Member{member.tensor, member.is_parameter, given});  // for its other keys
        if (!member.tensor.is_same(given)) node.replace(i, member.tensor);
        // Once only, or an optimiser would step a tied weight twice.
        if (!added.emplace(impl_of(member.tensor), Member{member.tensor, member.is_parameter})
                 .second)
          continue;
        if (member.is_parameter) {
          module.register_parameter(name, member.tensor, member.tensor.requires_grad());
        } else {
          module.register_buffer(name, member.tensor);
        }
      }
    }
  }

  void refresh(TensorDictParams& params) {
    const bool was_training = params.is_training();
    static_cast<torch::nn::Module&>(params) = torch::nn::Module("TensorDictParams");
    Members added;
    add(contents_of(params), params, added);
    members = std::move(added);
    params.train(was_training);
  }

  bool no_convert = false;
  Members members{};
  std::shared_ptr<Watcher> watcher = std::make_shared<Watcher>();
};

TensorDictParams::TensorDictParams(const TensorDict& source, bool no_convert)
    : TensorDict(source.copy()), registry_(new Registry{no_convert}) {
  registry_->watcher->refresh = [this] { registry_->refresh(*this); };
  registry_->refresh(*this);
}

TensorDictParams::~TensorDictParams() = default;

void TensorDictParams::convert(std::optional<at::Device> device,
                               std::optional<at::ScalarType> dtype, bool non_blocking) {
  if (device) device = with_index(*device);
  const at::NoGradGuard no_grad;
  for (const auto& [impl, member] : registry_->members) {
    const at::Tensor& tensor = member.tensor;
    const auto moved = [&](const at::Tensor& old) {
      return old.to(device.value_or(old.device()),
                    old.is_floating_point() ? dtype.value_or(old.scalar_type()) : old.scalar_type(),
                    non_blocking);
    };
    tensor.set_data(moved(tensor));
    if (member.is_parameter && tensor.grad().defined())
      tensor.mutable_grad() = moved(tensor.grad());
  }
  if (device) set_device(*this, *device);
}

void TensorDictParams::to(at::Device device, at::ScalarType dtype, bool non_blocking) {
  convert(device, dtype, non_blocking);
}

void TensorDictParams::to(at::ScalarType dtype, bool non_blocking) {
  convert({}, dtype, non_blocking);
}

void TensorDictParams::to(at::Device device, bool non_blocking) {
  convert(device, {}, non_blocking);
}

void TensorDictParams::copy_from(const TensorDictParams& other,
                                 const std::optional<at::Device>& device) {
  std::unordered_map<Impl, at::Tensor> copies;
  Registry::Members members;
  for (const auto& [impl, member] : other.registry_->members) {
    const at::Tensor& old = member.tensor;
    at::Tensor copy =
        old.detach().to(device.value_or(old.device()), old.scalar_type(), false, true);
    copy.set_requires_grad(member.is_parameter && old.requires_grad());
    members[impl_of(copy)] = {copy, member.is_parameter};
    copies[impl] = std::move(copy);
  }
  static_cast<TensorDict&>(*this) =
      map_leaves(other, [&](const Value& leaf, const Trail& /*trail*/) {
        if (leaf.tensor() != nullptr)
          return std::optional<Value>(copies.at(impl_of(*leaf.tensor())));
        return TensorDict().set("leaf", leaf).clone().find("leaf");
      });
  if (device) set_device(*this, with_index(*device));
  registry_->no_convert = other.registry_->no_convert;
  registry_->members = std::move(members);
  registry_->refresh(*this);
  train(other.is_training());
}

std::shared_ptr<torch::nn::Module> TensorDictParams::clone(
    const std::optional<at::Device>& device) const {
  auto copy = std::make_shared<TensorDictParams>(TensorDict());
  copy->copy_from(*this, device);
  return copy;
}

void TensorDictParams::clone_(torch::nn::Module& other, const std::optional<at::Device>& device) {
  copy_from(dynamic_cast<const TensorDictParams&>(other), device);
}

}  // namespace tdstore
