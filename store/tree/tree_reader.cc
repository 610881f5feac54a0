#include "store/tree/tree_reader.h"

#include <algorithm>
#include <set>

#include "format/file_names.h"
#include "format/limits.h"
#include "format/meta_json.h"
#include "format/shape.h"
#include "store/tree/key_filter.h"

namespace tdstore::core {
namespace {

using format::join;
using Kind = Node::Kind;

bool is_folder(const Node& entry) { return entry.kind == Kind::dict; }

class TreeReader {
 public:
  TreeReader(Source& source, const ReadRequest& request) : source_(source), request_(request) {}

  Node read_folder(const std::string& folder, KeyFilter& filter, size_t depth, bool lists_folders) {
    const std::string meta_path = source_.path_of(join(folder, format::kMetaFile));
    if (depth > format::kMaxDepth)
      fail<CorruptError>("{:.300} nests deeper than the limit of {}", quote(meta_path),
                         format::kMaxDepth);
    if (!source_.has_file(join(folder, format::kMetaFile)) &&
        source_.has_file(join(folder, "meta.pt"))) {
      fail<UnsupportedError>(
          "{} has the layout of tensordict 0.1 or 0.2, whose shapes are only in pickles; load it "
          "with that release and save it again with a newer one",
          quote(source_.path_of(folder)));
    }
    const std::string text = source_.read(join(folder, format::kMetaFile), format::kMaxJsonBytes);
    return format::parse_file(meta_path, [&] {
      format::Meta meta = format::parse_meta(text);
      entries_ += meta.node.children.size() + 1;
      if (entries_ > 2 * format::kMaxTreeEntries)
        fail<format::Malformed>("the tree has more entries than the limit of {}",
                                format::kMaxTreeEntries);
      lists_folders |= meta.lists_folders;
      Node& node = meta.node;
      if (meta.is_tensorclass)
        return read_tensorclass(folder, std::move(node.children), filter, depth, lists_folders);
      if (node.kind == Kind::dict) {
        read_entries(folder, node, filter, depth, lists_folders);
      } else if (node.kind == Kind::stack) {
        for (size_t i = 0; source_.has_folder(join(folder, std::to_string(i))); ++i) {
          node.children.push_back(
              read_folder(join(folder, std::to_string(i)), filter, depth + 1, lists_folders));
        }
        check_no_gap(folder, node.children.size());
        format::settle_batch_sizes(node);
      } else if (node.is_pickled) {
        node.text = read_pickle(
            join(folder, node.kind == Kind::value ? format::kValuePickle : format::kStackPickle));
      }
      return std::move(node);
    });
  }

 private:
  std::string read_pickle(const std::string& name) {
    return request_.with_pickles ? source_.read(name, format::kMaxTensorBytes) : "";
  }

  // No count is stored, so a lost folder shows only if a later one is there.
  void check_no_gap(const std::string& folder, size_t members) const {
    if (source_.has_folder(join(folder, std::to_string(members + 1)))) {
      fail<CorruptError>("{} is missing; restore it from a copy",
                         quote(source_.path_of(join(folder, std::to_string(members)))));
    }
  }

  Node read_tensorclass(const std::string& folder, std::vector<Node> fields, KeyFilter& filter,
                        size_t depth, bool lists_folders) {
    // The folder is no level of keys, but it counts, so that a link to itself ends.
    Node node = read_folder(join(folder, "_tensordict"), filter, depth + 1, lists_folders);
    if (node.kind != Kind::dict) return node;
    if (source_.has_file(join(folder, format::kValuePickle))) {
      fields.push_back({.kind = Kind::pickled_fields,
                        .name = format::kValuePickle,
                        .text = read_pickle(join(folder, format::kValuePickle)),
                        .is_pickled = true});
    }
    std::set<std::string> taken;
    for (const Node& child : node.children) taken.insert(child.name);
    for (Node& field : fields) {
      field.shape = node.shape;
      if (!taken.contains(field.name) && filter.enter(field.name) != nullptr)
        node.children.push_back(std::move(field));
    }
    return node;
  }

  // Nothing records whether names were escaped. Deciding once for all siblings keeps the raw name
  // of one key, such as "a%20b", from being taken for the escaped name of another.
  bool uses_raw_names(const std::string& folder, const Node& dict, bool of_folders) const {
    const auto exists = [&](const std::string& name) {
      return of_folders ? source_.has_folder(join(folder, name))
                        : source_.has_file(join(folder, name + format::kTensorSuffix));
    };
    bool found_raw = false;
    for (const Node& entry : dict.children) {
      if (is_folder(entry) != of_folders) continue;
      const std::string escaped = format::escape_name(entry.name);
      const bool has_no_file =
          entry.kind == Kind::tensor && format::byte_size(entry.dtype, entry.shape) == 0;
      if (escaped == entry.name || has_no_file || exists(escaped)) continue;
      if (!format::is_safe_unescaped(entry.name, of_folders) || !exists(entry.name)) return false;
      found_raw = true;
    }
    return found_raw;
  }

  void read_entries(const std::string& folder, Node& dict, KeyFilter& filter, size_t depth,
                    bool lists_folders) {
    const bool raw_files = uses_raw_names(folder, dict, false);
    const bool raw_folders = !lists_folders || uses_raw_names(folder, dict, true);
    add_unlisted(folder, dict, lists_folders);
    std::vector<Node> listed = std::exchange(dict.children, {});
    dict.children.reserve(listed.size());
    for (Node& entry : listed) {
      KeyFilter* inner = filter.enter(entry.name);
      if (inner == nullptr) continue;
      const bool is_raw = (is_folder(entry) ? raw_folders : raw_files) &&
                          format::is_safe_unescaped(entry.name, is_folder(entry));
      const std::string stem = join(folder, is_raw ? entry.name : format::escape_name(entry.name));
      if (is_folder(entry)) {
        std::string name = std::move(entry.name);
        entry = read_folder(stem, *inner, depth + 1, lists_folders);
        entry.name = std::move(name);
      } else if (entry.kind == Kind::ragged) {
        read_ragged(stem, entry);
      } else if (entry.kind == Kind::tensor) {
        map_tensor(stem + format::kTensorSuffix, entry, request_.with_data);
      }
      dict.children.push_back(std::move(entry));
    }
    format::settle_batch_sizes(dict);
  }

  // Keys whose entries their writer overwrote, and the folders that release 0.3 did not list.
  void add_unlisted(const std::string& folder, Node& dict, bool lists_folders) const {
    for (const std::string name : {"shape", "device", "_type"}) {
      if (source_.has_file(join(folder, name + format::kTensorSuffix)) ||
          source_.has_file(join(join(folder, name), format::kMetaFile))) {
        dict.children.push_back(
            {.kind = Kind::unreadable,
             .name = name,
             .text = "tensordict lost its entry in meta.json, which reserves that name"});
      }
    }
    if (lists_folders) return;
    for (const std::string& name : source_.list(folder)) {
      if (!format::is_reserved(name) && format::is_safe_unescaped(name, true) &&
          source_.has_file(join(join(folder, name), format::kMetaFile))) {
        dict.children.push_back({.name = name});
      }
    }
  }

  void map_tensor(const std::string& file, Node& tensor, bool wanted) {
    const int64_t bytes = format::byte_size(tensor.dtype, tensor.shape);
    if (bytes > 0) tensor.data = source_.map(file, bytes, tensor.dtype, wanted);
  }

  void read_ragged(const std::string& stem, Node& ragged) {
    Node sizes{.kind = Kind::tensor, .shape = ragged.shape, .dtype = DType::int64};
    map_tensor(stem + format::kSizesSuffix, sizes, true);
    const int64_t bytes = format::parse_file(source_.path_of(stem + format::kSizesSuffix), [&] {
      return format::ragged_bytes(ragged.dtype, sizes);
    });
    Node values{
        .kind = Kind::tensor, .shape = {bytes / dtype_size(ragged.dtype)}, .dtype = ragged.dtype};
    map_tensor(stem + format::kTensorSuffix, values, request_.with_data);
    ragged.shape.pop_back();
    ragged.children = {std::move(values), std::move(sizes)};
  }

  Source& source_;
  const ReadRequest& request_;
  size_t entries_ = 0;
};

}  // namespace

Node read_tree(Source& source, const std::string& folder, const ReadRequest& request) {
  KeyFilter filter(request.options.keys);
  Node root = TreeReader(source, request).read_folder(folder, filter, 0, false);
  filter.check_all_found(source.path_of(folder));
  return root;
}

}  // namespace tdstore::core
