#include "store/tree/flat_files.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

#include "format/file_names.h"
#include "format/limits.h"
#include "format/npy.h"
#include "format/safetensors.h"
#include "format/shape.h"
#include "store/os/waiting.h"
#include "store/tree/entries.h"
#include "store/tree/streamed.h"

namespace tdstore::core {
namespace {

using Reader = Archive::Reader;
using NamedNodes = std::vector<std::pair<std::string, Node>>;
using SharedArchive = std::shared_ptr<Archive>;

Foreign tree_of_names(const char* kind, NamedNodes named, const std::string& path) {
  std::set<Key> keys;
  for (const auto& [name, node] : named) keys.insert(Key::parse(name));
  std::vector<std::pair<Key, Node>> leaves;
  for (auto& [name, node] : named) {
    Key key = Key::parse(name);
    // Beside a tensor "a", the name "a/b" cannot be a path.
    for (Key prefix = key; prefix.names.size() > 1 && key.names.size() <= format::kMaxDepth;) {
      prefix.names.pop_back();
      if (keys.contains(prefix)) key = Key(name);
    }
    leaves.emplace_back(std::move(key), std::move(node));
  }
  return {{kind, format::parse_file(path, [&] { return nest(std::move(leaves)); })}};
}

Node unreadable(std::string why, Shape shape = {}) {
  return {.kind = Node::Kind::unreadable, .shape = std::move(shape), .text = std::move(why)};
}

// None unless `metadata` is tensordict's account of the tree.
std::optional<Node> tree_of_metadata(std::string_view metadata, const NamedNodes& named) {
  std::map<std::string, Node> unused(named.begin(), named.end());
  std::optional<Node> root =
      format::parse_tensordict_metadata(metadata, [&](const std::string& name) {
        auto found = unused.extract(name);
        if (!found) fail<format::Malformed>("its metadata lists {}, which it lacks", quote(name));
        return std::move(found.mapped());
      });
  if (root && !unused.empty())
    fail<format::Malformed>("its metadata does not list {}", quote(unused.begin()->first));
  return root;
}

// Gives the elements of an array in Fortran order as if they were in C order.
Reader transposing(const SharedArchive& archive, const Archive::Item& item, Reader plain,
                   const format::NpyHeader& header, int64_t width) {
  const auto whole = std::make_shared<Bytes>();
  return [=](int64_t offset, void* out, int64_t bytes) {
    if (!*whole) {
      std::string block(1 << 20, '\0');  // mapping an entry does not check its CRC
      for (int64_t at = 0; !item.is_compressed && at < item.bytes; at += std::ssize(block)) {
        plain(at, block.data(), std::min(std::ssize(block), item.bytes - at));
        os::check_interrupt();
      }
      *whole = archive->map(item.name, item.bytes, DType::uint8, true);
    }
    for (int64_t done = 0; done < bytes; done += width) {
      int64_t rest = (offset + done) / width;
      int64_t place = 0;
      for (size_t dim = header.shape.size(); dim-- > 0; rest /= header.shape[dim])
        place = place * header.shape[dim] + rest % header.shape[dim];
      std::memcpy(static_cast<std::byte*>(out) + done,
                  whole->get() + header.data_offset + place * width, width);
    }
  };
}

Reader swapping(Reader big_endian, int64_t word_bytes) {
  return [=](int64_t offset, void* out, int64_t bytes) {
    big_endian(offset, out, bytes);
    auto* words = static_cast<std::byte*>(out);
    for (int64_t at = 0; at < bytes; at += word_bytes)
      std::reverse(words + at, words + at + word_bytes);
  };
}

std::string utf8_of(std::u32string_view characters) {
  std::string text;
  for (const char32_t c : characters.substr(0, characters.find_last_not_of(U'\0') + 1)) {
    const int extra = c < 0x80 ? 0 : c < 0x800 ? 1 : c < 0x10000 ? 2 : 3;
    text += static_cast<char>(extra == 0     ? c
                              : c > 0x10FFFF ? 0xFF  // which is never UTF-8
                                             : 0xFF80U >> extra | c >> 6 * extra);
    for (int i = extra; i-- > 0;) text += static_cast<char>(0x80 | (c >> 6 * i & 0x3F));
  }
  return text;
}

format::Json read_strings(const Reader& read, std::span<const int64_t> shape, int64_t characters,
                          int64_t& offset) {
  if (shape.empty()) {
    std::u32string text(characters, U'\0');
    if (characters > 0) read(offset, text.data(), 4 * characters);
    offset += 4 * characters;
    return format::Json::of_string(utf8_of(text));
  }
  format::Json list = format::Json::array();
  for (int64_t i = 0; i < shape[0]; ++i)
    list.items.push_back(read_strings(read, shape.subspan(1), characters, offset));
  return list;
}

Node string_array(const Reader& read, const format::NpyHeader& header, int64_t bytes) {
  Shape lists = header.shape;
  std::ranges::replace(lists, 0, 1);
  if (bytes > format::kMaxJsonBytes ||
      std::cmp_greater(format::byte_size(DType::uint8, lists), format::kMaxJsonValues / 2))
    return unreadable("its strings are past the limits of one JSON file", header.shape);
  int64_t offset = 0;
  const format::Json strings = read_strings(read, header.shape, header.characters, offset);
  try {
    return {.kind = header.shape.empty() ? Node::Kind::value : Node::Kind::value_stack,
            .shape = header.shape,
            .text = strings.dump()};
  } catch (const format::Malformed&) {
    return unreadable("its strings are not Unicode", header.shape);
  }
}

Node read_npy(const SharedArchive& archive, const Archive::Item& item) {
  const Reader plain = archive->reader(item.name);
  std::string start(std::min(item.bytes, format::kMaxNpyHeaderBytes), '\0');
  plain(0, start.data(), std::ssize(start));
  const std::string path = archive->path_of(item.name);
  const format::NpyHeader header =
      format::parse_file(path, [&] { return format::parse_npy_header(start); });
  if (header.descr.ends_with('O'))
    return {.kind = Node::Kind::value, .shape = header.shape, .is_pickled = true};
  if (!header.dtype && header.characters < 0)
    return unreadable("torch has no type like NumPy's " + quote(header.descr), header.shape);
  const int64_t width = header.dtype ? dtype_size(*header.dtype) : 4 * header.characters;
  const int64_t bytes = width * format::byte_size(DType::uint8, header.shape);
  if (item.bytes < header.data_offset + bytes)
    fail_short(path, item.bytes, header.data_offset + bytes);

  Reader read = [archive, plain, skip = header.data_offset](
                    int64_t offset, void* out, int64_t count) { plain(skip + offset, out, count); };
  if (header.is_fortran_order) read = transposing(archive, item, plain, header, width);
  if (header.is_big_endian) {
    const bool is_complex = header.dtype == DType::complex64 || header.dtype == DType::complex128;
    read = swapping(read, !header.dtype ? 4 : is_complex ? width / 2 : width);
  }
  if (!header.dtype) return string_array(read, header, bytes);
  return {.kind = Node::Kind::tensor,
          .shape = header.shape,
          .dtype = *header.dtype,
          .data = streamed(std::move(read))};
}

[[noreturn]] void fail_other_zip(const std::string& path, const std::vector<Archive::Item>& items) {
  const bool is_torch_save =
      std::ranges::any_of(items, [](const auto& item) { return item.name.ends_with("/data.pkl"); });
  fail<UnsupportedError>("{} is {}", quote(path),
                         is_torch_save ? "a pickle from torch.save, which is never opened; load it "
                                         "in Python, and write it with tdstore.save"
                                       : "a zip archive without .npy arrays or a meta.json at its "
                                         "top; if it is a zipped folder, unzip it");
}

// Without folders, and without what macOS adds to the archives that it makes.
std::vector<Archive::Item> files_in(const Archive& archive) {
  std::vector<Archive::Item> items = archive.items();
  std::erase_if(items, [](const Archive::Item& item) {
    return item.name.ends_with('/') || item.name.starts_with("__MACOSX/");
  });
  return items;
}

bool is_npy(const Archive::Item& item) { return item.name.ends_with(format::kNpySuffix); }

}  // namespace

Foreign read_safetensors(const Bytes& file, int64_t size, const std::string& path) {
  const std::string_view bytes(reinterpret_cast<const char*>(file.get()), size);
  format::Safetensors header =
      format::parse_file(path, [&] { return format::parse_safetensors(bytes); });
  NamedNodes named;
  for (const format::Safetensors::Tensor& tensor : header.tensors) {
    named.emplace_back(
        tensor.name,
        tensor.unknown_type.empty()
            ? Node{.kind = Node::Kind::tensor,
                   .shape = tensor.shape,
                   .dtype = tensor.dtype,
                   .data = {file, file.get() + tensor.offset}}
            : unreadable("torch has no type like " + quote(tensor.unknown_type), tensor.shape));
  }
  std::optional<Node> root;
  if (const auto found = header.metadata.find(format::kTensorDictMetadata);
      found != header.metadata.end()) {
    root = format::parse_file(path, [&] { return tree_of_metadata(found->second, named); });
    if (root) header.metadata.erase(found);
  }
  Foreign tree = root ? Foreign{{"safetensors", std::move(*root)}}
                      : tree_of_names("safetensors", std::move(named), path);
  for (const auto& [name, text] : header.metadata)
    tree.attrs[name] = format::Json::of_string(text).dump();
  return tree;
}

bool is_npz(const Archive& archive) {
  const std::string path = archive.path_of("");
  const bool has_meta = archive.has_file(format::kMetaFile);
  if (has_meta && !path.ends_with(".npz")) return false;
  const std::vector<Archive::Item> items = files_in(archive);
  if (items.empty() || std::ranges::any_of(items, is_npy)) return true;
  if (!has_meta) fail_other_zip(path, items);
  return false;
}

Foreign read_npz(const SharedArchive& archive) {
  NamedNodes named;
  for (const Archive::Item& item : files_in(*archive)) {
    if (is_npy(item)) {
      named.emplace_back(item.name.substr(0, item.name.size() - format::kNpySuffix.size()),
                         read_npy(archive, item));
    } else {
      named.emplace_back(item.name, unreadable("it is not a .npy array"));
    }
  }
  return tree_of_names("npz", std::move(named), archive->path_of(""));
}

}  // namespace tdstore::core
