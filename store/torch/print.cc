#include "store/torch/contents.h"

namespace tdstore {
namespace {

constexpr size_t kLineWidth = 100;

std::string dtype_text(at::ScalarType dtype) {
  return std::string(c10::getDtypeNames(dtype).first);
}

std::string leaf_text(const Value& value) {
  if (const at::Tensor* tensor = value.tensor()) {
    return dtype_text(tensor->scalar_type()) + sizes_text(tensor->sizes()) +
           (tensor->is_cpu() ? "" : " on " + tensor->device().str());
  }
  const Ragged* ragged = value.ragged();
  return (ragged != nullptr ? "ragged " + dtype_text(ragged->scalar_type()) : "non-tensor") +
         sizes_text(value.shape());
}

// A lazy stack shows its first member's keys, because the others' would cost a walk through all.
void describe_entries(const TensorDict& td, const Key& prefix, std::vector<std::string>& parts) {
  const Contents& node = contents_of(td);
  const std::string label =
      prefix.names.empty() ? "" : format::printable(prefix.to_string()) + ": ";
  if (node.is_stack()) {
    parts.push_back(fmt::format("{}lazy stack of {} along {}, whose first member follows", label,
                                node.size(), node.stack_dim));
    describe_entries(node.member(0), prefix, parts);
    return;
  }
  if (node.size() == 0 && !label.empty()) parts.push_back(label + "empty");
  for (size_t i = 0; i < node.size(); ++i) {
    const Key key = prefix.child(node.name(i));
    if (const TensorDict* nested = node[i].nested()) {
      if (nested->batch_size() != node.batch_size)
        parts.push_back(format::printable(key.to_string()) +
                        ": batch_size=" + shape_text(nested->batch_size()));
      describe_entries(*nested, key, parts);
    } else {
      parts.push_back(format::printable(key.to_string()) + ": " + leaf_text(node[i]));
    }
  }
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const TensorDict& td) {
  std::string head = "TensorDict(batch_size=" + shape_text(td.batch_size());
  const DimNames& names = contents_of(td).names;
  for (size_t i = 0; i < names.size(); ++i) {
    head += (i == 0 ? ", names=[" : ", ") + format::printable(names[i].value_or("None")) +
            (i + 1 == names.size() ? "]" : "");
  }
  if (td.device()) head += ", device=" + td.device()->str();
  if (td.is_locked()) head += ", locked";
  std::vector<std::string> parts;
  describe_entries(td, {}, parts);
  size_t width = head.size();
  for (const std::string& part : parts) width += part.size() + 2;
  out << head;
  for (const std::string& part : parts) out << (width < kLineWidth ? ", " : ",\n  ") << part;
  return out << ")";
}

}  // namespace tdstore
