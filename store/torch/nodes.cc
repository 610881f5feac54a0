// Between entries of every kind and the engine's trees.

#include <ATen/ops/cat.h>
#include <ATen/ops/empty.h>
#include <c10/util/Type.h>
#include <c10/util/accumulate.h>

#include <charconv>
#include <cmath>

#include "format/encoded.h"
#include "format/json.h"
#include "store/torch/convert.h"
#include "store/torch/elements.h"

namespace tdstore {
namespace {

using core::Node;
using format::Json;

std::string double_json(double number) {
  if (std::isnan(number)) return "NaN";
  if (std::isinf(number)) return number > 0 ? "Infinity" : "-Infinity";
  const std::string text = fmt::format("{}", number);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string json_of(const std::any& value, const Key& key) try {
  if (!value.has_value()) return "null";
  if (const auto* flag = std::any_cast<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* number = std::any_cast<int64_t>(&value)) return std::to_string(*number);
  if (const auto* number = std::any_cast<double>(&value)) return double_json(*number);
  if (const auto* json = std::any_cast<JsonText>(&value)) return Json::parse(json->text).dump();
  if (const auto* text = std::any_cast<std::string>(&value)) {
    if (!format::is_utf8(*text)) fail<format::Malformed>("a string is not UTF-8");
    return Json::of_string(*text).dump();
  }
  fail<format::Malformed>("JSON cannot hold a {:.80}", c10::demangle(value.type().name()));
} catch (const format::Malformed& error) {
  fail<SchemaError>("{} cannot be stored: {}; convert it, or exclude it", quote_key(key),
                    error.what());
}

std::any any_of(const Json& json) {
  if (json.is(Json::Type::null)) return {};
  if (json.is(Json::Type::boolean)) return json.as_bool();
  if (json.is(Json::Type::string)) return json.as_string();
  if (json.is(Json::Type::number)) {
    const char* end = json.text.data() + json.text.size();
    const bool is_integer = json.text.find_first_not_of("-0123456789") == std::string::npos;
    if (int64_t integer = 0;
        is_integer && std::from_chars(json.text.data(), end, integer).ec == std::errc())
      return integer;
    if (double real = 0;
        !is_integer && std::from_chars(json.text.data(), end, real).ec == std::errc())
      return real;
  }
  return JsonText{json.dump()};
}

void write_lists(at::IntArrayRef shape, const std::any*& next, const Key& key, std::string& text) {
  if (shape.empty()) {
    text += json_of(*next++, key);
    return;
  }
  text += '[';
  for (int64_t i = 0; i < shape[0]; ++i) {
    if (i > 0) text += ',';
    write_lists(shape.slice(1), next, key, text);
  }
  text += ']';
}

void read_lists(const Json& json, size_t rank, std::vector<std::any>& values) {
  if (rank == 0) {
    values.push_back(any_of(json));
    return;
  }
  for (const Json& item : json.as_array()) read_lists(item, rank - 1, values);
}

Node tensor_node(const at::Tensor& given, const Key& key) {
  const std::optional<DType> dtype = storable_dtype(given);
  if (!dtype)
    fail<SchemaError>("{} is a sparse, quantised or meta tensor, which the format cannot hold",
                      quote_key(key));
  if (const std::string_view fault = size_fault(given); !fault.empty())
    fail<SchemaError>("{} is {}", quote_key(key), fault);
  const auto tensor = std::make_shared<at::Tensor>(dense(given));
  const core::Bytes data(tensor,
                         static_cast<std::byte*>(const_cast<void*>(tensor->const_data_ptr())));
  return {
      .kind = Node::Kind::tensor, .shape = tensor->sizes().vec(), .dtype = *dtype, .data = data};
}

Node ragged_node(const Ragged& ragged, const Key& key) {
  const at::Tensor& example = ElementsAccess::cells(ragged)->example;
  std::vector<at::Tensor> flat = ragged.components();
  const at::Tensor sizes = at::empty({ragged.numel(), example.dim()}, at::kLong);
  auto* next = sizes.data_ptr<int64_t>();
  for (at::Tensor& component : flat) {
    next = std::ranges::copy(component.sizes(), next).out;
    component = component.detach().reshape(-1);
  }
  Node values = tensor_node(flat.empty() ? at::empty({0}, example.options()) : at::cat(flat), key);
  return {.kind = Node::Kind::ragged,
          .shape = ragged.batch_size().vec(),
          .dtype = values.dtype,
          .children = {std::move(values), tensor_node(sizes, key)}};
}

Node non_tensor_node(const NonTensor& entry, const Key& key) {
  Node node{.kind = Node::Kind::value, .shape = entry.batch_size().vec()};
  if (is_uniform(entry) || entry.numel() == 0) {
    node.text = json_of(is_uniform(entry) ? uniform_value(entry) : std::any(), key);
    return node;
  }
  if (!node.shape.empty()) node.kind = Node::Kind::value_stack;
  const std::vector<std::any> values = entry.tolist();
  const std::any* next = values.data();
  write_lists(node.shape, next, key, node.text);
  return node;
}

at::Tensor tensor_of(const Node& node) { return wrap(node.dtype, node.shape, node.data); }

// Copied, because torch trusts sizes, and a file could change under its mapping.
Shape integers_of(const Node& node) {
  const at::Tensor table = tensor_of(node).to(at::kLong);
  return {table.const_data_ptr<int64_t>(), table.const_data_ptr<int64_t>() + table.numel()};
}

Shape batch_size_for(const Node& node, int64_t components) {
  return !node.shape.empty() && c10::multiply_integers(node.shape) != components ? Shape{components}
                                                                                 : node.shape;
}

Ragged ragged_of(const Node& node) {
  const at::Tensor values = tensor_of(node.children.at(0)).view(-1);
  const int64_t count = node.children.at(1).shape.at(0);
  const int64_t rank = node.children[1].shape.at(1);
  Shape sizes = integers_of(node.children[1]);
  Shape starts(count + 1);
  for (int64_t i = 0; i < count; ++i)
    starts[i + 1] =
        starts[i] + c10::multiply_integers(at::IntArrayRef(sizes).slice(i * rank, rank));
  return lazy_ragged(
      [values, rank, sizes = std::move(sizes), starts = std::move(starts)](int64_t i) {
        return values.narrow(0, starts[i], starts[i + 1] - starts[i])
            .view(at::IntArrayRef(sizes).slice(i * rank, rank));
      },
      batch_size_for(node, count), at::empty(Shape(rank, 0), values.options()));
}

Ragged jagged_of(const Node& node) {
  const at::Tensor values = tensor_of(node.children.at(0));
  const Shape offsets = integers_of(node.children.at(1));
  const Shape lengths = node.children.size() > 2 ? integers_of(node.children[2]) : Shape();
  const int64_t count = std::ssize(offsets) - 1;
  return lazy_ragged(
      [values, offsets, lengths, dim = node.dim - 1](int64_t i) {
        return values.narrow(dim, offsets[i],
                             lengths.empty() ? offsets[i + 1] - offsets[i] : lengths[i]);
      },
      node.shape.empty() && count != 1 ? Shape{count} : batch_size_for(node, count), values);
}

TensorDict dict_of(const Node& node, const Key& key) {
  TensorDict td(node.shape);
  for (const Node& child : node.children) {
    if (child.kind == Node::Kind::tensor && begins_with(child.shape, node.shape)) {
      contents_of(td).put(child.name, tensor_of(child));
      continue;
    }
    const Key inner = key.child(child.name);
    Value value = value_from_node(child, inner);
    if (value.ragged() != nullptr) value = as_ragged(value, td.dim(), Trail().child(child.name));
    if (!begins_with(value.shape(), node.shape)) {
      fail<UnsupportedError>(
          "{} is unbatched, which a C++ TensorDict cannot hold; leave it out with "
          "LoadOptions::keys, or use core::load",
          quote_key(inner));
    }
    contents_of(td).put(child.name, std::move(value));
  }
  if (!node.dim_names.empty()) td.rename_(node.dim_names);
  return td;
}

Value stack_of(const Node& node, const Key& key) {
  std::vector<Value> members;
  members.reserve(node.children.size());
  for (const Node& child : node.children) members.push_back(value_from_node(child, key));
  const auto* nested = members.at(0).nested();
  for (const Value& member : members) {
    if (member.index() != members[0].index() || member.shape() != members[0].shape())
      fail<UnsupportedError>("{} is a lazy stack of entries of different kinds", quote_key(key));
  }
  if (nested != nullptr)
    return make_stack(TensorDict(), std::move(members), node.dim, name_of_dim(node.dim_names, 0));
  std::vector<TensorDict> holders;
  holders.reserve(members.size());
  for (const Value& member : members)
    holders.push_back(TensorDict(member.shape().vec()).set("values", member));
  return *stack(holders, node.dim).find("values");
}

}  // namespace

Node to_node(const Value& value, const Key& key) {
  if (const at::Tensor* tensor = value.tensor()) return tensor_node(*tensor, key);
  if (const Ragged* ragged = value.ragged()) return ragged_node(*ragged, key);
  if (const NonTensor* entry = value.non_tensor()) return non_tensor_node(*entry, key);
  const Contents& from = contents_of(*value.nested());
  Node node{.shape = from.batch_size, .dim_names = from.names};
  if (from.is_stack()) {
    node.kind = Node::Kind::stack;
    node.dim = from.stack_dim;
    node.dim_names.clear();
    if (const auto name = name_of_dim(from.names, from.stack_dim)) node.dim_names.push_back(name);
  }
  for (size_t i = 0; i < from.size(); ++i) {
    node.children.push_back(to_node(from[i], from.is_stack() ? key : key.child(from.name(i))));
    node.children.back().name = from.is_stack() ? std::to_string(i) : from.name(i);
  }
  return node;
}

Value value_from_node(const Node& node, const Key& key) {
  switch (node.is_pickled ? Node::Kind::pickled_fields : node.kind) {
    case Node::Kind::tensor: return tensor_of(node);
    case Node::Kind::dict: return dict_of(node, key);
    case Node::Kind::stack: return stack_of(node, key);
    case Node::Kind::ragged: return ragged_of(node);
    case Node::Kind::jagged: return jagged_of(node);
    case Node::Kind::value: return NonTensor(any_of(Json::parse(node.text)), node.shape);
    case Node::Kind::value_stack: {
      std::vector<std::any> values;
      read_lists(Json::parse(node.text), node.shape.size(), values);
      return NonTensor::from_list(std::move(values), node.shape);
    }
    default:
      fail<UnsupportedError>("{} is pickled or unreadable; leave it out with LoadOptions::keys",
                             quote_key(key));
  }
}

TensorDict from_node(const Node& node, const Key& key) {
  const Value value = value_from_node(node, key);
  if (value.nested() == nullptr)
    fail<UnsupportedError>("{} is {}, not a TensorDict; core::load reads it", quote_key(key),
                           kind_text(value));
  return *value.nested();
}

Node to_pieces(const NonTensor& values, const Key& key) {
  const auto data = std::make_shared<std::string>();
  const auto sizes = std::make_shared<Shape>();
  for (const std::any& value : values.tolist()) {
    const size_t start = data->size();
    if (const auto* text = std::any_cast<std::string>(&value)) {
      data->append(1, format::kTextTag).append(*text);
    } else if (const auto* bytes = std::any_cast<ByteString>(&value)) {
      data->append(1, format::kBytesTag)
          .append(reinterpret_cast<const char*>(bytes->data()), bytes->size());
    } else if (value.has_value()) {
      data->append(1, format::kJsonTag).append(json_of(value, key));
    }
    sizes->push_back(static_cast<int64_t>(data->size() - start));
  }
  return format::variable_node({.kind = core::Entry::Kind::ragged, .rank = 1},
                               values.batch_size().vec(),
                               {data, reinterpret_cast<std::byte*>(data->data())},
                               {sizes, reinterpret_cast<std::byte*>(sizes->data())});
}

NonTensor from_pieces(const Node& pieces, const Key& key) {
  const std::byte* next = pieces.children.at(0).data.get();
  std::vector<std::any> values;
  for (const int64_t size : integers_of(pieces.children.at(1))) {
    const std::byte* first = std::exchange(next, next + size);
    const std::string_view piece(reinterpret_cast<const char*>(first), size);
    if (piece.empty()) {
      values.emplace_back();
    } else if (piece[0] == format::kBytesTag) {
      values.emplace_back(ByteString(first + 1, next));
    } else if (piece[0] == format::kTextTag) {
      values.emplace_back(std::string(piece.substr(1)));
    } else {
      values.push_back(format::parse_file(key.to_string(),
                                          [&] { return any_of(Json::parse(piece.substr(1))); }));
    }
  }
  return NonTensor::from_list(std::move(values), pieces.shape);
}

}  // namespace tdstore
