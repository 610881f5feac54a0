#include "format/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "format/limits.h"
#include "format/shape.h"

namespace tdstore::format {
namespace {

constexpr int64_t kSafeLengthBytes = 8;
constexpr int64_t kMaxSafeHeaderBytes = 100'000'000;  // the limit of the format's own library
constexpr std::string_view kSafeMetadata = "__metadata__";

constexpr auto kSafeTypes = std::to_array<std::pair<std::string_view, DType>>({
    {"BOOL", DType::boolean},
    {"U8", DType::uint8},
    {"I8", DType::int8},
    {"U16", DType::uint16},
    {"I16", DType::int16},
    {"U32", DType::uint32},
    {"I32", DType::int32},
    {"U64", DType::uint64},
    {"I64", DType::int64},
    {"F16", DType::float16},
    {"BF16", DType::bfloat16},
    {"F32", DType::float32},
    {"F64", DType::float64},
    {"C64", DType::complex64},
    {"F8_E4M3", DType::float8_e4m3fn},
    {"F8_E4M3FNUZ", DType::float8_e4m3fnuz},
    {"F8_E5M2", DType::float8_e5m2},
    {"F8_E5M2FNUZ", DType::float8_e5m2fnuz},
    {"F8_E8M0", DType::float8_e8m0fnu},
});

std::string_view safe_type_name(DType dtype) {
  for (const auto& [name, known] : kSafeTypes) {
    if (known == dtype) return name;
  }
  return {};
}

// Empty if the length does not fit the file.
std::string_view safe_header_of(std::string_view file) {
  int64_t length = 0;
  if (std::ssize(file) >= kSafeLengthBytes) std::memcpy(&length, file.data(), sizeof(length));
  if (length <= 0 || length > std::min(kMaxSafeHeaderBytes, std::ssize(file) - kSafeLengthBytes))
    return {};
  return file.substr(kSafeLengthBytes, length);
}

// Returns where its bytes end. Both ends count from the end of the header.
int64_t parse_safe_tensor(const Json& entry, Safetensors::Tensor& tensor) {
  const std::vector<Json>& ends = entry.at("data_offsets").as_array();
  if (ends.size() != 2) fail<Malformed>("'data_offsets' is not a pair");
  tensor.shape = parse_shape(entry.at("shape"));
  tensor.offset = ends[0].as_count();
  const int64_t bytes = ends[1].as_count() - tensor.offset;
  const std::string& type = entry.at("dtype").as_string();
  const auto* known =
      std::ranges::find_if(kSafeTypes, [&](const auto& pair) { return pair.first == type; });
  if (known == kSafeTypes.end()) {
    tensor.unknown_type = type.empty() ? "?" : type;
  } else {
    tensor.dtype = known->second;
  }
  if (bytes < 0 || (known != kSafeTypes.end() && bytes != byte_size(tensor.dtype, tensor.shape)))
    fail<Malformed>("{} bytes do not match the shape {}", bytes, shape_text(tensor.shape));
  return tensor.offset + bytes;
}

core::Node parse_safe_level(const Json& level, size_t depth,
                            const std::function<core::Node(const std::string&)>& tensor_named) {
  using Kind = core::Node::Kind;
  if (depth > kMaxDepth) fail<Malformed>("its keys nest deeper than the limit of {}", kMaxDepth);
  core::Node group{.shape = parse_shape(level.at("batch_size"))};
  byte_size(DType::uint8, group.shape);
  if (const Json* names = level.find("names"); names && names->items.size() == group.shape.size()) {
    for (const Json& name : names->items) {
      group.dim_names.push_back(name.is(Json::Type::null) ? std::nullopt
                                                          : std::optional(name.as_string()));
    }
  }
  for (const Json& entry : level.at("keys").as_object()) {
    core::Node child;
    if (const Json* name = entry.find("tensor")) {
      child = tensor_named(name->as_string());
    } else if (const Json* value = entry.find("non_tensor")) {
      child = {.kind = Kind::value, .shape = group.shape, .text = value->dump()};
    } else {
      child = parse_safe_level(entry.at("td"), depth + 1, tensor_named);
    }
    const bool is_unbatched = child.kind == Kind::tensor && entry.find("unbatched") != nullptr;
    if (child.kind != Kind::unreadable && !is_unbatched && !starts_with(child.shape, group.shape)) {
      fail<Malformed>("the shape {} of {} does not begin with the batch size {}",
                      shape_text(child.shape), quote(entry.name), shape_text(group.shape));
    }
    group.children.emplace_back(std::move(child)).name = entry.name;
  }
  return group;
}

}  // namespace

bool looks_like_safetensors(std::string_view file) {
  const std::string_view header = safe_header_of(file);
  return header.starts_with('{') && header[header.find_last_not_of(" \t\r\n")] == '}';
}

Safetensors parse_safetensors(std::string_view file) {
  const std::string_view text = safe_header_of(file);
  if (text.empty()) fail<Malformed>("it does not begin with the length of its header");
  const Json header = Json::parse(text);
  Safetensors result;
  std::vector<std::pair<int64_t, int64_t>> extents;
  for (const Json& entry : header.as_object()) {
    if (entry.name == kSafeMetadata) {
      for (const Json& item : entry.items) result.metadata[item.name] = item.as_string();
      continue;
    }
    Safetensors::Tensor& tensor = result.tensors.emplace_back(Safetensors::Tensor{entry.name});
    try {
      const int64_t end = parse_safe_tensor(entry, tensor);
      extents.emplace_back(tensor.offset, end);
    } catch (const Malformed& error) {
      fail<Malformed>("in key {}, {}", quote(entry.name), error.what());
    }
  }
  std::ranges::sort(extents);
  int64_t filled = 0;
  for (const auto& [start, end] : extents) {
    if (start != filled) fail<Malformed>("its tensors overlap or leave a gap at byte {}", filled);
    filled = end;
  }
  const int64_t first = kSafeLengthBytes + std::ssize(text);
  if (filled != std::ssize(file) - first)
    fail<Malformed>("its tensors need {} bytes, but it has {}", filled, std::ssize(file) - first);
  for (Safetensors::Tensor& tensor : result.tensors) tensor.offset += first;
  return result;
}

std::optional<core::Node> parse_tensordict_metadata(
    std::string_view text, const std::function<core::Node(const std::string&)>& tensor_named) {
  Json document;
  try {
    document = Json::parse(text);
  } catch (const Malformed&) {
    return std::nullopt;
  }
  if (!document.is(Json::Type::object) || !document.find("version") || !document.find("root"))
    return std::nullopt;
  if (const int64_t version = document.at("version").as_int(); version != 1) {
    fail<UnsupportedError>(
        "tensordict wrote it in version {} of its layout, and tdstore reads version 1; load it "
        "with tensordict.from_safetensors, and write it with tdstore.save",
        version);
  }
  return parse_safe_level(document.at("root"), 0, tensor_named);
}

std::string safetensors_objection(const Safetensors::Tensor& tensor) {
  if (tensor.name == kSafeMetadata) return "the format uses that name itself";
  if (safe_type_name(tensor.dtype).empty())
    return fmt::format("the format has no {}", dtype_name(tensor.dtype));
  return {};
}

std::string write_safetensors_header(std::vector<Safetensors::Tensor>& tensors) {
  // Widest elements first, which aligns every tensor without the gaps that the format forbids.
  int64_t filled = 0;
  for (int64_t width = 8; width > 0; width /= 2) {
    for (Safetensors::Tensor& tensor : tensors) {
      if (dtype_size(tensor.dtype) != width) continue;
      tensor.offset = filled;
      filled += byte_size(tensor.dtype, tensor.shape);
    }
  }
  Json header = Json::object();
  for (const Safetensors::Tensor& tensor : tensors) {
    const Shape ends{tensor.offset, tensor.offset + byte_size(tensor.dtype, tensor.shape)};
    header.add(tensor.name, Json::object()
                                .add("dtype", Json::of_string(safe_type_name(tensor.dtype)))
                                .add("shape", Json::of_shape(tensor.shape))
                                .add("data_offsets", Json::of_shape(ends)));
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const int64_t length = std::ssize(text);
  if (length > kMaxSafeHeaderBytes) {
    fail<SchemaError>("the keys need a header of more than safetensors' limit of {} bytes",
                      kMaxSafeHeaderBytes);
  }
  for (Safetensors::Tensor& tensor : tensors) tensor.offset += kSafeLengthBytes + length;
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
}

}  // namespace tdstore::format
