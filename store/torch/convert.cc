#include "store/torch/convert.h"

#include <ATen/EmptyTensor.h>

#include <array>

#include "format/encoded.h"
#include "format/shape.h"
#include "store/arguments.h"
#include "store/torch/contents.h"

namespace tdstore {
namespace {

constexpr auto kScalarTypes = static_cast<size_t>(at::ScalarType::NumOptions);

// Matched by name, so that it holds for whichever dtypes this LibTorch has.
const std::array<std::optional<DType>, kScalarTypes>& dtype_table() {
  static const auto table = [] {
    std::array<std::optional<DType>, kScalarTypes> dtypes;
    for (const auto& [name, type] : c10::getStringToDtypeMap()) {
      if (const std::optional<DType> dtype = parse_dtype(name))
        dtypes[static_cast<size_t>(type)] = dtype;
    }
    return dtypes;
  }();
  return table;
}

Value build_pieces(const core::Batch& batch, size_t index, Shape shape) {
  core::Entry entry = (*batch.schema)[index];
  const bool is_ragged =
      std::exchange(entry.kind, core::Entry::Kind::ragged) == core::Entry::Kind::ragged;
  const core::Node node =
      format::variable_node(entry, std::move(shape), batch.columns[index], batch.sizes[index]);
  if (!is_ragged) return from_pieces(node, core::key_of(*batch.schema, index));
  // A row's ragged entry is a plain tensor, as in Python.
  const Value ragged = value_from_node(node);
  return node.shape.empty() ? Value((*ragged.ragged())[0]) : ragged;
}

TensorDict build_group(const core::Batch& batch, bool as_row, size_t& next) {
  const core::Schema& schema = *batch.schema;
  const auto shape_of = [&](const core::Entry& entry) {
    return as_row ? entry.shape : format::with_rows(batch.rows, entry.shape);
  };
  const size_t index = next++;
  TensorDict td(shape_of(schema[index]));
  while (next < schema.size() && static_cast<size_t>(schema[next].parent) == index) {
    const core::Entry& entry = schema[next];
    if (entry.is_variable()) {
      contents_of(td).put(entry.name, build_pieces(batch, next++, shape_of(entry)));
      continue;
    }
    contents_of(td).put(entry.name, entry.is_group ? Value(build_group(batch, as_row, next))
                                                   : Value(wrap(entry.dtype, shape_of(entry),
                                                                batch.columns[next++])));
  }
  return td;
}

}  // namespace

DType dtype_of(at::ScalarType type) {
  const std::optional<DType> dtype = dtype_table().at(static_cast<size_t>(type));
  if (!dtype) fail<UnsupportedError>("a store cannot hold the dtype {}", c10::toString(type));
  return *dtype;
}

at::ScalarType scalar_type_of(DType dtype) {
  const auto& table = dtype_table();
  const auto* found = std::ranges::find(table, dtype);
  if (found == table.end())
    fail<UnsupportedError>("this LibTorch has no dtype {}", dtype_name(dtype));
  return static_cast<at::ScalarType>(found - table.begin());
}

std::optional<DType> storable_dtype(const at::Tensor& tensor) {
  if (tensor.layout() != at::kStrided || tensor.is_meta()) return std::nullopt;
  return dtype_table()[static_cast<size_t>(tensor.scalar_type())];
}

bool means_its_bytes(const at::Tensor& tensor) {
  return tensor.is_cpu() && tensor.is_contiguous() && !tensor.is_conj() && !tensor.is_neg() &&
         !tensor._is_zerotensor();
}

std::string_view size_fault(const at::Tensor& tensor) {
  const double bytes = static_cast<double>(tensor.numel()) * static_cast<double>(tensor.itemsize());
  if (means_its_bytes(tensor) || core::fits_memory(bytes)) return {};
  return "a tensor whose copy would not fit in this machine's memory; write less at a time";
}

at::Tensor dense(const at::Tensor& tensor) {
  if (means_its_bytes(tensor)) return tensor;
  return tensor.detach()
      .to(at::TensorOptions(at::kCPU), false, true, at::MemoryFormat::Contiguous)
      .resolve_conj()
      .resolve_neg();
}

// As at::from_blob, which costs several times as much.
at::Tensor wrap(DType dtype, at::IntArrayRef shape, const core::Bytes& data) {
  const caffe2::TypeMeta type = c10::scalarTypeToTypeMeta(scalar_type_of(dtype));
  at::DataPtr memory(
      data.get(), new core::Bytes(data),
      [](void* owner) { delete static_cast<core::Bytes*>(owner); }, at::kCPU);
  at::Storage storage(at::Storage::use_byte_size_t(),
                      at::detail::computeStorageNbytesContiguous(shape, type.itemsize()),
                      std::move(memory));
  at::Tensor tensor =
      at::detail::make_tensor<at::TensorImpl>(std::move(storage), at::DispatchKey::CPU, type);
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(shape);
  return tensor;
}

Input::Input(const TensorDict& td) { add(td, {}, 0); }

void Input::add(const TensorDict& given, std::string_view name, int32_t parent) {
  using Kind = core::Field::Kind;
  const Contents& node =
      contents_of(given.stack_dim() ? stacked_.emplace_back(stacked(given)) : given);
  const auto index = static_cast<int32_t>(fields_.size());
  fields_.push_back(
      {.name = name, .parent = parent, .kind = Kind::group, .shape = node.batch_size});
  for (size_t i = 0; i < node.size(); ++i) {
    const at::Tensor* plain = node[i].tensor();
    if (const TensorDict* nested = node[i].nested()) {
      add(*nested, node.name(i), index);
    } else if (plain == nullptr) {
      add_pieces(node[i], node.name(i), index);
    } else if (const std::optional<DType> dtype = storable_dtype(*plain);
               dtype && size_fault(*plain).empty()) {
      const at::Tensor& tensor = tensors_.emplace_back(dense(*plain));
      fields_.push_back({node.name(i),
                         index,
                         Kind::tensor,
                         *dtype,
                         {tensor.sizes().data(), tensor.sizes().size()},
                         tensor.const_data_ptr()});
    } else {
      fields_.push_back(
          {.name = node.name(i),
           .parent = index,
           .kind = Kind::other,
           .what = dtype ? size_fault(*plain) : "a sparse, quantised or meta tensor"});
    }
  }
}

// What cannot be stored may yet be excluded, so the engine is the one to refuse it.
void Input::add_pieces(const Value& value, std::string_view name, int32_t parent) {
  using Kind = core::Field::Kind;
  const NonTensor* values = value.non_tensor();
  try {
    const core::Node& node =
        pieces_.emplace_back(values != nullptr ? to_pieces(*values, {}) : to_node(value));
    const core::Node& sizes = node.children.at(1);
    fields_.push_back({name, parent, values != nullptr ? Kind::values : Kind::ragged, node.dtype,
                       node.shape, node.children[0].data.get(), "",
                       reinterpret_cast<const int64_t*>(sizes.data.get()),
                       static_cast<int32_t>(sizes.shape[1])});
  } catch (const SchemaError&) {
    fields_.push_back(
        {.name = name, .parent = parent, .kind = Kind::other, .what = "an entry of another type"});
  }
}

TensorDict from_batch(const core::Batch& batch, bool as_row) {
  size_t next = 0;
  return build_group(batch, as_row, next);
}

}  // namespace tdstore
