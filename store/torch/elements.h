// Non-tensor and ragged entries. Each is a list of cells, and an int64 tensor of the batch's shape
// that says which cell each element has. An index or a reshape works on that tensor as on any
// other: a view of it shares the cells, and a copy of it gets cells of its own.
#pragma once

#include "store/torch/contents.h"

namespace tdstore {

struct Elements::Cells {
  std::any at(int64_t place) const { return make ? make(place) : items[place]; }

  // The cells are `items`, unless they are made on demand.
  std::vector<std::any> items{};
  std::function<std::any(int64_t)> make{};
  // While one value stands for all cells, the places that have not been numbered yet.
  at::Tensor unnumbered{};
  // Set if the cells are tensors: one like them, without elements unless it has no dimensions.
  at::Tensor example{};
  bool is_read_only = false;
};

struct ElementsAccess {
  using Cells = Elements::Cells;
  static const at::Tensor& places(const Elements& elements) { return elements.places_; }
  static const std::shared_ptr<Cells>& cells(const Elements& elements) { return elements.cells_; }
  static Value make(at::Tensor places, std::shared_ptr<Cells> cells);
};

using TensorFunction = c10::function_ref<at::Tensor(const at::Tensor&)>;

// Null for a tensor or a TensorDict.
const Elements* elements_of(const Value& value);
bool is_uniform(const NonTensor& values);
std::any uniform_value(const NonTensor& values);

// `function` indexes, reshapes or copies the batch dimensions.
Value rearrange(const Elements& elements, TensorFunction function);
// Copies. `join` is at::stack or at::cat along a batch dimension.
Value join_elements(std::span<const Value> parts,
                    c10::function_ref<at::Tensor(at::TensorList)> join);
// Writes `source`, broadcast, into the elements of `target` that `choose` picks from its batch.
void write_elements(const Value& target, TensorFunction choose, const Value& source,
                    const Trail& trail);

Ragged map_components(const Ragged& ragged, TensorFunction function);
// `like` stands for the components if there are none.
Ragged make_ragged(const std::vector<at::Tensor>& components, at::IntArrayRef batch_size,
                   const at::Tensor& like);
// Components are made on demand, so a large file costs nothing until it is read.
Ragged lazy_ragged(std::function<at::Tensor(int64_t)> component, at::IntArrayRef batch_size,
                   const at::Tensor& like);
// Views of a tensor, or of each component, with `rank` batch dimensions in all.
Ragged as_ragged(const Value& value, int64_t rank, const Trail& trail);

}  // namespace tdstore
