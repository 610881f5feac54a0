#include "store/convert/read_any.h"

#include <algorithm>
#include <cstring>
#include <map>

#include "format/json.h"
#include "store/convert/libraries.h"
#include "store/convert/reshape_tree.h"
#include "store/convert/supplied.h"
#include "store/tree/checkpoint.h"
#include "store/tree/flat_files.h"

namespace tdstore::convert {
namespace {

thread_local std::vector<std::pair<Path, Tree>>* remembered_trees = nullptr;

// Some .npy files of a folder, as if they were a .npz archive.
class NpyFiles final : public core::Archive {
 public:
  NpyFiles(const Path& folder, std::vector<std::string> names)
      : folder_(os::Directory::open(folder)),
        files_(core::directory_source(folder_, false)),
        names_(std::move(names)) {}

  std::string path_of(const std::string& name) const override { return files_->path_of(name); }
  bool has_file(const std::string& name) const override { return files_->has_file(name); }
  bool has_folder(const std::string& /*name*/) const override { return false; }
  std::vector<std::string> list(const std::string& /*folder*/) const override { return names_; }
  std::string read(const std::string& name, int64_t max_bytes) override {
    return files_->read(name, max_bytes);
  }
  Bytes map(const std::string& name, int64_t bytes, DType dtype, bool wanted) override {
    return files_->map(name, bytes, dtype, wanted);
  }

  std::vector<Item> items() const override {
    std::vector<Item> found;
    found.reserve(names_.size());
    for (const std::string& name : names_)
      found.push_back({name, folder_.open_file(name).status().size});
    return found;
  }

  Reader reader(const std::string& name) override {
    return [this, name](int64_t offset, void* out, int64_t bytes) {
      if (const int64_t got = folder_.open_file(name).read(offset, out, bytes); got < bytes)
        core::fail_short(path_of(name), offset + got, offset + bytes);
    };
  }

 private:
  os::Directory folder_;
  std::unique_ptr<core::Source> files_;
  std::vector<std::string> names_;
};

Tree read_npy_files(const Path& folder, std::vector<std::string> names) {
  Tree tree{core::read_npz(std::make_shared<NpyFiles>(folder, std::move(names)))};
  tree.foreign.description.kind = "npy";
  return tree;
}

Node nest_entries(const Path& path, Entries entries) {
  return format::parse_file(path.native(), [&] { return core::nest(std::move(entries)); });
}

Tree tree_of(const Path& path, LibraryData data) {
  Tree tree{.episodes = {std::move(data.starts)}, .is_joined = data.episodes.has_value()};
  if (data.episodes) {
    const bool are_files = data.episodes->are_files;
    JoinedEpisodes joined = join_episodes(std::move(*data.episodes));
    data.rows = joined.rows;
    data.entries.insert(data.entries.begin(), joined.entries.begin(), joined.entries.end());
    std::ranges::move(joined.warnings, std::back_inserter(data.warnings));
    tree.episodes = {std::move(joined.starts), are_files};
  }
  tree.foreign = {{.kind = data.kind,
                   .root = nest_entries(path, std::move(data.entries)),
                   .rows = data.rows,
                   .warnings = std::move(data.warnings)},
                  std::move(data.attrs)};
  tree.has_known_steps = data.rows.has_value();
  if (data.rows) give_rows(tree.foreign.description.root, *data.rows);
  return tree;
}

// `path` is the file itself, or the checkpoint that has it.
Tree read_torchrl_storage(const Path& path, LibraryData data, core::ReadRequest request) {
  for (auto& [key, node] : data.entries) {
    if (node.kind == Node::Kind::tensor) node = as_streamed(node);
  }
  for (auto& [name, json] : data.attrs)
    data.entries.emplace_back(name, Node{.kind = Node::Kind::value, .text = std::move(json)});
  const Node flat = nest_entries(path, std::move(data.entries));
  request.hdf5_storage = &flat;
  request.with_priorities = true;  // since the tree may be remembered for another request
  return {core::read_foreign(path, request)};
}

Tree read_by_library(std::string_view format, const Path& path, const core::ReadRequest& request) {
  LibraryData data = read_with_library(format, path);
  if (data.is_torchrl_storage) return read_torchrl_storage(path, std::move(data), request);
  return tree_of(path, std::move(data));
}

Tree read_npz_folder(const Path& path, std::vector<std::string> names) {
  std::ranges::sort(names, [](const std::string& one, const std::string& other) {
    return ::strverscmp(one.c_str(), other.c_str()) < 0;  // so episode_2 comes before episode_10
  });
  const auto open = [path, names](size_t episode) {
    return core::read_foreign(path / names[episode], {.may_stream = true}).description.root;
  };
  return tree_of(path, {.kind = "npz", .episodes = EpisodeTrees{names, open, true}});
}

// None if the folder has nothing that is known.
std::optional<Tree> read_folder(const Path& path, const core::ReadRequest& request) {
  const os::Directory folder = os::Directory::find(path);
  if (!folder) return std::nullopt;
  if (folder.find_directory("meta") && folder.status("meta/info.json"))
    return read_by_library("lerobot", path, request);
  for (const char* mark : {"zarr.json", ".zgroup", ".zarray"}) {
    if (folder.status(mark)) return read_by_library("zarr", path, request);
  }
  std::map<std::string, std::vector<std::string>> files;  // by format
  for (const std::string& name : folder.list()) {
    const std::string extension = Path(name).extension();
    if (name.starts_with('.')) continue;  // such as the "._" files of macOS
    if (extension == ".h5") files["hdf5"].push_back(name);
    for (const char* known : {".hdf5", ".npy", ".npz", ".parquet"}) {
      if (extension == known) files[extension.substr(1)].push_back(name);
    }
  }
  if (files.empty()) return std::nullopt;
  if (files.size() > 1) files.erase("npy");  // such as statistics beside the episodes
  const auto& [format, names] = *files.begin();
  if (files.size() > 1) {
    fail<UnsupportedError>(
        "{} has files of several formats, such as {} and {}; give a folder with one format, or "
        "name the files",
        quote(path.native()), quote(names[0]), quote(files.rbegin()->second[0]));
  }
  if (format == "npy") return read_npy_files(path, names);
  return format == "npz" ? read_npz_folder(path, names) : read_by_library(format, path, request);
}

Tree remember(const Path& path, Tree tree) {
  constexpr size_t kMostRemembered = 2;
  if (remembered_trees == nullptr) return tree;
  if (remembered_trees->size() == kMostRemembered)
    remembered_trees->erase(remembered_trees->begin());
  remembered_trees->emplace_back(path, tree);
  return tree;
}

}  // namespace

Tree read_any(const Path& path, const core::ReadRequest& request) {
  if (remembered_trees != nullptr) {
    for (const auto& [known, tree] : *remembered_trees) {
      if (known == path) return tree;
    }
  }
  std::string_view format;
  try {
    return {core::read_foreign(path, request)};
  } catch (const core::NeedsImport& error) {
    format = error.format;
  } catch (const IoError& error) {
    std::optional<Tree> tree = error.code == ENOENT ? read_folder(path, request) : std::nullopt;
    if (!tree) throw;
    return remember(path, std::move(*tree));
  }
  if (format == "npy") return read_npy_files(path.parent_path(), {path.filename()});
  return remember(path, read_by_library(format, path, request));
}

RememberTrees::RememberTrees() {
  if (remembered_trees == nullptr) remembered_trees = &trees_;
}

RememberTrees::~RememberTrees() {
  if (remembered_trees == &trees_) remembered_trees = nullptr;
}

}  // namespace tdstore::convert
