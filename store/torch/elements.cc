#include "store/torch/elements.h"

#include <ATen/ops/empty.h>
#include <c10/util/Type.h>

#include <numeric>
#include <utility>

namespace tdstore {
namespace {

using Cells = ElementsAccess::Cells;

Cells& cells_of(const Elements& elements) { return *ElementsAccess::cells(elements); }

at::Tensor numbered(at::IntArrayRef shape) {
  at::Tensor places = at::empty(shape, at::kLong);
  std::iota(places.data_ptr<int64_t>(), places.data_ptr<int64_t>() + places.numel(), 0);
  return places;
}

std::vector<int64_t> list_of(const at::Tensor& places) {
  const at::Tensor flat = places.contiguous();
  return {flat.const_data_ptr<int64_t>(), flat.const_data_ptr<int64_t>() + flat.numel()};
}

std::vector<std::any> items_of(const Elements& elements) {
  const Cells& cells = cells_of(elements);
  if (cells.unnumbered.defined()) return std::vector<std::any>(elements.numel(), cells.at(0));
  std::vector<std::any> items;
  items.reserve(elements.numel());
  for (const int64_t place : list_of(ElementsAccess::places(elements)))
    items.push_back(cells.at(place));
  return items;
}

std::any item_at(const Elements& elements, int64_t element) {
  const at::Tensor& places = ElementsAccess::places(elements);
  if (element < -places.numel() || element >= places.numel())
    fail<OutOfRangeError>("element {} is out of range for {} elements", element, places.numel());
  if (cells_of(elements).unnumbered.defined()) return cells_of(elements).at(0);
  int64_t rest = element < 0 ? element + places.numel() : element;
  int64_t offset = 0;
  for (int64_t dim = places.dim() - 1; dim >= 0; rest /= places.size(dim--))
    offset += rest % places.size(dim) * places.stride(dim);
  return cells_of(elements).at(places.const_data_ptr<int64_t>()[offset]);
}

template <class... Integers>
std::optional<int64_t> as_int64(const std::any& value) {
  std::optional<int64_t> result;
  const auto take = [&](const auto* number) {
    if (number != nullptr && std::in_range<int64_t>(*number)) result = *number;
  };
  (take(std::any_cast<Integers>(&value)), ...);
  return result;
}

std::any canonical(std::any value) {
  if (auto* const* text = std::any_cast<char*>(&value)) value = static_cast<const char*>(*text);
  if (const auto* text = std::any_cast<const char*>(&value))
    return *text == nullptr ? std::any() : std::string(*text);
  if (const auto* text = std::any_cast<std::string_view>(&value)) return std::string(*text);
  if (const auto number = as_int64<int, unsigned, unsigned long, long long, unsigned long long,
                                   short, unsigned short, signed char, unsigned char>(value))
    return *number;
  if (const auto* number = std::any_cast<float>(&value)) return double{*number};
  return value;
}

// Cells of their own for `places`.
Value copy_cells(const at::Tensor& places, const Cells& from) {
  Cells cells{.example = from.example};
  cells.items.reserve(places.numel());
  for (const int64_t place : list_of(places)) {
    std::any item = from.at(place);
    if (from.example.defined()) item = std::any_cast<const at::Tensor&>(item).clone();
    cells.items.push_back(std::move(item));
  }
  return ElementsAccess::make(numbered(places.sizes()), std::make_shared<Cells>(std::move(cells)));
}

Value uniform(std::any value, const Shape& batch_size) {
  auto cells = std::make_shared<Cells>();
  cells->make = [value = canonical(std::move(value))](int64_t /*place*/) { return value; };
  cells->unnumbered = at::empty(batch_size, at::kLong);
  return ElementsAccess::make(cells->unnumbered, cells);
}

// Views taken earlier share the places, and so see the numbers.
void give_each_its_own_cell(Cells& cells) {
  if (!cells.unnumbered.defined()) return;
  cells.items.assign(cells.unnumbered.numel(), cells.at(0));
  auto* first = cells.unnumbered.data_ptr<int64_t>();
  std::iota(first, first + cells.unnumbered.numel(), 0);
  cells.make = nullptr;
  cells.unnumbered.reset();
}

Shape checked_batch_size(size_t count, const std::optional<Shape>& given) {
  Shape batch_size = given.value_or(Shape{static_cast<int64_t>(count)});
  if (TensorDict(batch_size).numel() != static_cast<int64_t>(count))
    fail<SchemaError>("{} elements do not fill the batch size {}", count, shape_text(batch_size));
  return batch_size;
}

void check_alike(const at::Tensor& one, const at::Tensor& other) {
  if (!one.defined() || !other.defined() || one.is_nested() || one.dtype() != other.dtype() ||
      one.dim() != other.dim() || one.device() != other.device()) {
    fail<SchemaError>(
        "ragged components must be dense tensors of one dtype, device and number of dimensions");
  }
}

at::Tensor example_like(const at::Tensor& tensor) {
  return at::empty(Shape(tensor.dim(), 0), tensor.options()).zero_();
}

}  // namespace

Value ElementsAccess::make(at::Tensor places, std::shared_ptr<Cells> cells) {
  const bool is_ragged = cells->example.defined();
  Elements elements(std::move(places), std::move(cells));
  return is_ragged ? Value(Ragged(std::move(elements))) : Value(NonTensor(std::move(elements)));
}

const Elements* elements_of(const Value& value) {
  if (const Ragged* ragged = value.ragged()) return ragged;
  return value.non_tensor();
}

bool is_uniform(const NonTensor& values) { return cells_of(values).unnumbered.defined(); }

std::any uniform_value(const NonTensor& values) { return cells_of(values).at(0); }

Value rearrange(const Elements& elements, TensorFunction function) {
  const at::Tensor& old = ElementsAccess::places(elements);
  at::Tensor places = function(old);
  if (places.is_alias_of(old))
    return ElementsAccess::make(std::move(places), ElementsAccess::cells(elements));
  const Cells& cells = cells_of(elements);
  return cells.unnumbered.defined() ? uniform(cells.at(0), places.sizes().vec())
                                    : copy_cells(places, cells);
}

Value join_elements(std::span<const Value> parts,
                    c10::function_ref<at::Tensor(at::TensorList)> join) {
  Cells all{.example = cells_of(*elements_of(parts.front())).example};
  std::vector<at::Tensor> places;
  for (const Value& part : parts) {
    const Elements& elements = *elements_of(part);
    if (all.example.defined()) check_alike(cells_of(elements).example, all.example);
    places.push_back(numbered(elements.batch_size()).add_(std::ssize(all.items)));
    std::ranges::move(items_of(elements), std::back_inserter(all.items));
  }
  return copy_cells(join(places), all);
}

void write_elements(const Value& target, TensorFunction choose, const Value& source,
                    const Trail& trail) {
  Cells& cells = cells_of(*elements_of(target));
  if (cells.is_read_only) {
    fail<UnsupportedError>(
        "{} is non-tensor data, which cannot be written through to its file; change a clone() and "
        "save that",
        trail.text());
  }
  give_each_its_own_cell(cells);
  const at::Tensor chosen = choose(ElementsAccess::places(*elements_of(target)));
  const std::vector<int64_t> places = list_of(chosen);
  Value given = source;
  if (target.ragged() != nullptr && source.tensor() != nullptr)
    given = as_ragged(source, std::max<int64_t>(source.tensor()->dim() - cells.example.dim(), 0),
                      trail);
  if (given.index() != target.index())
    fail<SchemaError>("{} is {}, and cannot be overwritten with {}", trail.text(),
                      kind_text(target), kind_text(source));
  // A copy, since the source may be a view of the target.
  const Value copy = rearrange(*elements_of(given), [&](const at::Tensor& from) {
    return from.expand(chosen.sizes()).clone();
  });
  std::vector<std::any> items = items_of(*elements_of(copy));
  for (size_t i = 0; i < places.size(); ++i) {
    if (!cells.example.defined()) {
      cells.items[places[i]] = std::move(items[i]);
      continue;
    }
    const auto component = std::any_cast<at::Tensor>(cells.at(places[i]));
    const auto& values = std::any_cast<const at::Tensor&>(items[i]);
    if (values.dim() > 0 && values.sizes() != component.sizes()) {
      fail<SchemaError>(
          "{} has a component of shape {}, which cannot take one of shape {} in place; set the key "
          "anew",
          trail.text(), sizes_text(component.sizes()), sizes_text(values.sizes()));
    }
    component.copy_(values);
  }
}

Ragged make_ragged(const std::vector<at::Tensor>& components, at::IntArrayRef batch_size,
                   const at::Tensor& like) {
  const at::Tensor& first = components.empty() ? like : components.front();
  for (const at::Tensor& component : components) check_alike(component, first);
  auto cells = std::make_shared<Cells>(
      Cells{.items = std::vector<std::any>(components.begin(), components.end()),
            .example = example_like(first)});
  return *ElementsAccess::make(numbered(batch_size), std::move(cells)).ragged();
}

Ragged lazy_ragged(std::function<at::Tensor(int64_t)> component, at::IntArrayRef batch_size,
                   const at::Tensor& like) {
  auto cells =
      std::make_shared<Cells>(Cells{.make = std::move(component), .example = example_like(like)});
  return *ElementsAccess::make(numbered(batch_size), std::move(cells)).ragged();
}

Ragged map_components(const Ragged& ragged, TensorFunction function) {
  std::vector<at::Tensor> components = ragged.components();
  for (at::Tensor& component : components) component = function(component);
  return make_ragged(components, ragged.batch_size(),
                     components.empty() ? function(cells_of(ragged).example) : at::Tensor());
}

Ragged as_ragged(const Value& value, int64_t rank, const Trail& trail) {
  const Ragged* ragged = value.ragged();
  if (ragged != nullptr && std::ssize(ragged->batch_size()) >= rank) return *ragged;
  std::vector<at::Tensor> components =
      ragged != nullptr ? ragged->components() : std::vector{*value.tensor()};
  Shape batch_size = ragged != nullptr ? ragged->batch_size().vec() : Shape();
  at::Tensor like = components.empty() ? cells_of(*ragged).example : components.front();
  while (std::ssize(batch_size) < rank) {
    std::vector<at::Tensor> rows;
    for (const at::Tensor& component : components) {
      if (component.dim() == 0 || component.size(0) != like.size(0))
        fail<SchemaError>("{} is ragged in a batch dimension", trail.text());
      std::ranges::move(component.unbind(), std::back_inserter(rows));
    }
    batch_size.push_back(like.size(0));
    components = std::move(rows);
    like =
        components.empty() ? at::empty(like.sizes().slice(1), like.options()) : components.front();
  }
  return make_ragged(components, batch_size, like);
}

NonTensor::NonTensor(std::any value, const Shape& batch_size)
    : NonTensor(*uniform(std::move(value), batch_size).non_tensor()) {}

NonTensor NonTensor::from_list(std::vector<std::any> values,
                               const std::optional<Shape>& batch_size) {
  at::Tensor places = numbered(checked_batch_size(values.size(), batch_size));
  for (std::any& value : values) value = canonical(std::move(value));
  return *ElementsAccess::make(std::move(places), std::make_shared<tdstore::Cells>(
                                                      tdstore::Cells{.items = std::move(values)}))
              .non_tensor();
}

std::any NonTensor::operator[](int64_t element) const { return item_at(*this, element); }

std::any NonTensor::of_type(int64_t element, const std::type_info& type) const {
  std::any value = item_at(*this, element);
  if (value.type() != type)
    fail<SchemaError>("element {} is of type {}, not {}", element,
                      c10::demangle(value.type().name()), c10::demangle(type.name()));
  return value;
}

std::vector<std::any> NonTensor::tolist() const { return items_of(*this); }

Ragged::Ragged(const std::vector<at::Tensor>& components, const std::optional<Shape>& batch_size)
    : Ragged([&] {
        if (components.empty()) fail<ArgumentError>("a Ragged needs at least one component");
        return make_ragged(components, checked_batch_size(components.size(), batch_size), {});
      }()) {}

at::ScalarType Ragged::scalar_type() const { return cells_of(*this).example.scalar_type(); }

at::Tensor Ragged::operator[](int64_t element) const {
  return std::any_cast<at::Tensor>(item_at(*this, element));
}

std::vector<at::Tensor> Ragged::components() const {
  std::vector<at::Tensor> components;
  components.reserve(numel());
  for (std::any& item : items_of(*this))
    components.push_back(std::any_cast<at::Tensor>(std::move(item)));
  return components;
}

at::Tensor Ragged::padded(const at::Scalar& padding) const {
  const std::vector<at::Tensor> parts = components();
  const at::Tensor& example = cells_of(*this).example;
  Shape shape(example.dim() + 1, 0);
  shape[0] = numel();
  for (const at::Tensor& part : parts) {
    for (int64_t dim = 0; dim < part.dim(); ++dim)
      shape[dim + 1] = std::max(shape[dim + 1], part.size(dim));
  }
  const at::Tensor rows = at::empty(shape, example.options()).fill_(padding);
  for (size_t i = 0; i < parts.size(); ++i) {
    at::Tensor corner = rows.select(0, static_cast<int64_t>(i));
    for (int64_t dim = 0; dim < corner.dim(); ++dim)
      corner = corner.narrow(dim, 0, parts[i].size(dim));
    corner.copy_(parts[i]);
  }
  shape.erase(shape.begin());
  shape.insert(shape.begin(), batch_size().begin(), batch_size().end());
  return rows.view(shape);
}

at::Tensor Ragged::mask() const {
  std::vector<at::Tensor> parts = components();
  if (parts.empty()) return padded().to(at::kBool);
  const at::Tensor present = at::empty({}, parts[0].options().dtype(at::kBool)).fill_(true);
  for (at::Tensor& part : parts) part = present.expand(part.sizes());
  return Ragged(parts, batch_size().vec()).padded(false);
}

}  // namespace tdstore
