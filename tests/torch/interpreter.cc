// `torch_tests --interpret` runs the operations that random_operations.py draws, one to a line, and
// answers each with a line of JSON: its result, and every TensorDict made so far.

#include <ATen/TensorIndexing.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/tensor.h>
#include <c10/util/accumulate.h>
#include <gtest/gtest.h>

#include <iostream>
#include <sstream>

#include "tdstore/tensordict.h"

namespace tdstore {
namespace {

template <class Items, class Show>
std::string json_list(const Items& items, const Show& show) {
  std::string text;
  for (const auto& item : items) text += (text.empty() ? "" : ",") + show(item);
  return "[" + text + "]";
}

std::string json_string(const std::string& text) { return '"' + text + '"'; }
std::string json_bool(bool value) { return value ? "true" : "false"; }
std::string json_numbers(at::IntArrayRef numbers) {
  return json_list(numbers, [](int64_t number) { return std::to_string(number); });
}

std::string dump(const Value& value) {
  if (const at::Tensor* tensor = value.tensor()) {
    const at::Tensor flat = tensor->to(at::kLong).contiguous();
    return "[" + json_string(std::string(c10::getDtypeNames(tensor->scalar_type()).first)) + "," +
           json_numbers(flat.sizes()) + "," +
           json_numbers({flat.const_data_ptr<int64_t>(), static_cast<size_t>(flat.numel())}) + "]";
  }
  if (const NonTensor* texts = value.non_tensor())
    return json_list(texts->tolist(), [](const std::any& text) {
      return text.has_value() ? json_string(std::any_cast<std::string>(text)) : "null";
    });
  if (value.ragged() != nullptr) return json_string("ragged");
  const TensorDict& td = *value.nested();
  std::string text =
      R"({"#batch":)" + json_numbers(td.batch_size()) + R"(,"#locked":)" +
      json_bool(td.is_locked()) + R"(,"#names":)" +
      json_list(td.names(), [](const auto& name) { return name ? json_string(*name) : "null"; });
  for (const auto& [key, entry] : td.items(Entries::top))
    text += "," + json_string(key.names[0]) + ":" + dump(entry);
  return text + "}";
}

// The same whether it is stacked lazily or not.
std::string dump_rows(const TensorDict& td) {
  if (td.dim() == 0) return dump(td.clone());
  return "[" + json_numbers(td.batch_size()) + "," + json_list(td.unbind(0), dump_rows) + "]";
}

class Interpreter {
 public:
  std::string answer(const std::string& line) {
    words_ = std::istringstream(line);
    std::string result;
    try {
      result = run(word());
    } catch (const Error& error) {
      std::cerr << line << ": " << error.what() << "\n";
      result =
          json_string(dynamic_cast<const LockedError*>(&error) != nullptr ? "locked" : "error");
    }
    return "[" + result + "," + json_list(made_, [&](const TensorDict& td) { return show(td); }) +
           "]";
  }

 private:
  std::string show(const TensorDict& td) const {
    return family_ == "lazy" ? dump_rows(td) : dump(td);
  }

  std::string word() {
    std::string text;
    words_ >> text;
    return text;
  }
  std::optional<int64_t> number_or_none() {
    const std::string text = word();
    return text == "None" ? std::nullopt : std::optional<int64_t>(std::stol(text));
  }
  int64_t number() { return number_or_none().value(); }
  template <class T>
  std::vector<T> list(T (Interpreter::*read)()) {
    std::vector<T> items;
    for (int64_t left = number(); left > 0; --left) items.push_back((this->*read)());
    return items;
  }
  Shape shape() { return list(&Interpreter::number); }
  std::optional<std::string> name() {
    const std::string text = word();
    return text == "None" ? std::nullopt : std::optional(text);
  }
  Key key() {
    Key key;
    key.names = list(&Interpreter::word);
    return key;
  }
  TensorDict operand() {
    const size_t position = number();
    if (position >= made_.size()) throw Error("an earlier operation failed only here");
    return made_[position];
  }
  at::Tensor tensor() {
    const at::ScalarType dtype = c10::getStringToDtypeMap().at(word());
    const Shape sizes = shape();
    return at::tensor(shape(), at::kLong).view(sizes).to(dtype);
  }
  at::indexing::TensorIndex index_item() {
    const std::string kind = word();
    if (kind == "int") return number();
    if (kind == "tensor") return tensor();
    if (kind == "None") return at::indexing::None;
    if (kind == "...") return at::indexing::Ellipsis;
    return at::indexing::Slice{number_or_none(), number_or_none(), number_or_none()};
  }
  std::vector<at::indexing::TensorIndex> index() { return list(&Interpreter::index_item); }

  std::string keep(const TensorDict& td, bool as_it_is = false) {
    made_.push_back(family_ != "plain" && !as_it_is ? td.clone() : td);
    return "null";
  }
  std::string keep_last(const std::vector<TensorDict>& parts) {
    if (!parts.empty()) keep(parts.back());
    return json_list(parts, [&](const TensorDict& td) { return show(td); });
  }

  std::string run(const std::string& op) {
    if (op == "start") {
      family_ = word();
      made_.clear();
      return "null";
    }
    if (op == "new") return keep(TensorDict(shape()));
    if (op == "stack" || op == "cat" || op == "lazy_stack") {
      const std::vector<TensorDict> parts = list(&Interpreter::operand);
      const int64_t dim = number();
      if (op == "lazy_stack") return keep(lazy_stack(parts, dim), true);
      return keep(op == "stack" ? stack(parts, dim) : cat(parts, dim));
    }
    TensorDict td = operand();
    if (std::optional<std::string> result = read(op, td)) return *result;
    if (std::optional<TensorDict> result = derive(op, td)) return keep(*result);
    change(op, td);
    return "null";
  }

  std::optional<std::string> read(const std::string& op, const TensorDict& td) {
    if (op == "contains") return json_bool(td.contains(key()));
    if (op == "get") return dump(td.get(key()));
    if (op == "all") return json_bool(td.all());
    if (op == "any") return json_bool(td.any());
    if (op == "unbind") return keep_last(td.unbind(number()));
    if (op == "keys") {
      Keys keys = td.keys(static_cast<Entries>(number()));
      std::sort(keys.begin(), keys.end());
      return json_list(keys, [](const Key& key) { return json_list(key.names, json_string); });
    }
    if (op != "split" && op != "chunk") return std::nullopt;
    const int64_t count = number();
    return keep_last(op == "split" ? td.split(count, number()) : td.chunk(count, number()));
  }

  std::optional<TensorDict> derive(const std::string& op, const TensorDict& td) {
    if (op == "get_nested") return td.get_nested(key());
    if (op == "copy") return td.copy();
    if (op == "clone") return td.clone();
    if (op == "contiguous") return td.contiguous();
    if (op == "empty") return td.empty(number() != 0);
    if (op == "exclude") return td.exclude(list(&Interpreter::key));
    if (op == "flatten_keys") return td.flatten_keys();
    if (op == "unflatten_keys") return td.unflatten_keys();
    if (op == "index") return td.index(index());
    if (op == "view") return td.view(shape());
    if (op == "reshape") return td.reshape(shape());
    if (op == "expand") return td.expand(shape());
    if (op == "permute") return td.permute(shape());
    if (op == "squeeze") return td.squeeze(number_or_none());
    if (op == "unsqueeze") return td.unsqueeze(number());
    if (op == "to") return td.to(at::kDouble);
    if (op == "apply") return td.apply([](const at::Tensor& tensor) { return tensor.add(1); });
    if (op == "eq") return td == operand();
    if (op == "lt") return td < number();
    if (op == "transpose") {
      const int64_t dim = number();
      return td.transpose(dim, number());
    }
    if (op != "select") return std::nullopt;
    const Keys keys = list(&Interpreter::key);
    return td.select(keys, number() != 0);
  }

  void change(const std::string& op, TensorDict& td) {
    if (op == "lock_") {
      td.lock_();
    } else if (op == "unlock_") {
      td.unlock_();
    } else if (op == "zero_") {
      td.zero_();
    } else if (op == "rename_") {
      td.rename_(list(&Interpreter::name));
    } else if (op == "update") {
      td.update(operand().clone());
    } else if (op == "update_") {
      td.update_(operand().clone());
    } else if (op == "put" || op == "put_number") {
      const auto where = index();
      op == "put" ? td.index_put_(where, operand().clone()) : td.index_put_(where, number());
    } else {
      change_key(op, td, key());
    }
  }

  void change_key(const std::string& op, TensorDict& td, const Key& target) {
    if (op == "set") {
      td.set(target, tensor());
    } else if (op == "set_nested") {
      td.set(target, operand().clone());
    } else if (op == "set_texts") {
      const std::vector<std::string> texts = list(&Interpreter::word);
      td.set(target, NonTensor::from_list(std::vector<std::any>(texts.begin(), texts.end()),
                                          td.batch_size()));
    } else if (op == "set_") {
      td.set_(target, tensor());
    } else if (op == "set_at_") {
      const at::Tensor value = tensor();
      td.set_at_(target, value, index());
    } else if (op == "fill_") {
      td.fill_(target, number());
    } else if (op == "del_") {
      td.del_(target);
    } else if (op == "rename_key_") {
      const Key to = key();
      td.rename_key_(target, to, number() != 0);
    } else {
      throw std::invalid_argument("no operation " + op);
    }
  }

  std::istringstream words_;
  std::vector<TensorDict> made_;
  std::string family_;
};

}  // namespace
}  // namespace tdstore

int main(int argc, char** argv) try {
  if (argc == 2 && std::string_view(argv[1]) == "--interpret") {
    tdstore::Interpreter interpreter;
    for (std::string line; std::getline(std::cin, line);)
      std::cout << interpreter.answer(line) << "\n";
    return 0;
  }
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
} catch (const std::exception& error) {
  std::cerr << error.what() << "\n";
  return 2;
}
