#include "format/file_names.h"

#include <unordered_set>

#include "format/limits.h"
#include "format/shape.h"

namespace tdstore::format {
namespace {

using core::Node;

class WriteChecker {
 public:
  void check(const Node& node, const Key& key) {
    if (++entries_ > kMaxTreeEntries)
      fail<SchemaError>("there are more entries than the limit of {}", kMaxTreeEntries);
    if (key.names.size() > kMaxDepth) {
      fail<SchemaError>("{:.200} nests deeper than the limit of {}", quote_key(key), kMaxDepth);
    }
    try {
      byte_size(node.dtype, node.shape);
    } catch (const Malformed& error) {
      fail<SchemaError>("{}: {}", quote_key(key), error.what());
    }
    if (node.kind == Node::Kind::dict) check_members(node, key);
    if (node.kind != Node::Kind::stack) return;
    if (node.children.empty()) {
      fail<SchemaError>(
          "{} is a lazy stack with no members, whose batch size the format cannot hold; make it a "
          "TensorDict",
          quote_key(key));
    }
    for (size_t i = 0; i < node.children.size(); ++i)
      check(node.children[i], key.child(std::to_string(i)));
  }

 private:
  void check_members(const Node& dict, const Key& key) {
    std::unordered_set<std::string> files{kMetaFile};
    if (key.names.empty()) files.insert(kStoreFolder);
    std::unordered_set<std::string_view> names;
    const size_t folder_bytes = relative_path(key).size();
    for (const Node& child : dict.children) {
      const Key child_key = key.child(child.name);
      const auto refuse = [&](std::string_view reason) {
        fail<SchemaError>("{:.400} cannot be saved: {}; rename it", quote_key(child_key), reason);
      };
      const auto take_name = [&](const std::string& file) {
        if (file.size() > kMaxFileNameBytes || folder_bytes + file.size() > kMaxPathBytes) {
          refuse(fmt::format("once escaped, a file name may have {} bytes and a path {}",
                             kMaxFileNameBytes, kMaxPathBytes));
        }
        if (!files.insert(file).second)
          refuse(fmt::format("the file name {} is taken", quote(file)));
      };
      if (!is_utf8(child.name)) refuse("it is not UTF-8");
      if (!names.insert(child.name).second) refuse("it appears twice");
      if (is_reserved(child.name) || (child.name == "_names" && !dict.dim_names.empty())) {
        refuse("meta.json uses that name itself, so tensordict would lose the entry");
      }
      const bool is_file = child.kind == Node::Kind::tensor || child.kind == Node::Kind::ragged;
      take_name(escape_name(child.name) + (is_file ? kTensorSuffix : ""));
      if (child.kind == Node::Kind::ragged) take_name(escape_name(child.name) + kSizesSuffix);
      if (child.kind == Node::Kind::dict && !starts_with(child.shape, dict.shape)) {
        fail<SchemaError>("{} has batch size {}, which does not begin with its parent's {}",
                          quote_key(child_key), shape_text(child.shape), shape_text(dict.shape));
      }
      check(child, child_key);
    }
  }

  size_t entries_ = 0;
};

}  // namespace

std::string escape_name(std::string_view name) {
  if (name.empty()) return "%";
  constexpr std::string_view kUnsafe = " /\\<>:\"|?*%\x7f";
  const bool is_dots = name == "." || name == "..";
  std::string escaped;
  for (const char c : name) {
    const auto byte = static_cast<unsigned char>(c);
    if (is_dots || byte < 0x20 || kUnsafe.find(c) != std::string_view::npos) {
      escaped += fmt::format("%{:02X}", byte);
    } else {
      escaped += c;
    }
  }
  return escaped;
}

std::string join(std::string_view folder, std::string_view name) {
  return folder.empty() ? std::string(name) : fmt::format("{}/{}", folder, name);
}

std::string relative_path(const Key& key) {
  std::string path;
  for (const std::string& name : key.names) path = join(path, escape_name(name));
  return path;
}

bool is_safe_unescaped(std::string_view name, bool is_folder) {
  if (name.find_first_of(std::string_view("/\0", 2)) != std::string_view::npos) return false;
  return !is_folder || (!name.empty() && name != "." && name != "..");
}

bool is_reserved(std::string_view name) {
  return name == "shape" || name == "device" || name == "_type";
}

void check_writable(const Node& root) { WriteChecker().check(root, {}); }

}  // namespace tdstore::format
