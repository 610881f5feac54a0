// Telling the kinds of foreign data apart.

#include <algorithm>
#include <array>
#include <cctype>

#include "format/consolidated.h"
#include "format/file_names.h"
#include "format/json.h"
#include "format/limits.h"
#include "format/safetensors.h"
#include "format/store_files.h"
#include "store/os/waiting.h"
#include "store/tree/checkpoint.h"
#include "store/tree/draft.h"
#include "store/tree/flat_files.h"
#include "store/tree/key_filter.h"
#include "store/tree/streamed.h"

namespace tdstore::core {
namespace {

// Sound files that tdstore does not read must not be called damaged.
void refuse_other_formats(const Path& path, std::string_view bytes) {
  struct Other {
    std::string_view start;
    std::string_view what;
    std::string_view reader;
  };
  constexpr auto kOthers = std::to_array<Other>({
      {"MATLAB ", "a MATLAB file", "scipy.io.loadmat or h5py"},
      {"ARROW1", "an Arrow file", "pyarrow"},
      {"\x1f\x8b\x08", "a gzip file", "gzip.open"},
      {"\x80\x02", "a pickle", "pickle.load or torch.load, if you trust it"},
      {"\x80\x03", "a pickle", "pickle.load, if you trust it"},
      {"\x80\x04", "a pickle", "pickle.load, if you trust it"},
      {"\x80\x05", "a pickle", "pickle.load, if you trust it"},
  });
  const auto refuse = [&](std::string_view what, std::string_view reader) {
    fail<UnsupportedError>(
        "{} is {}, which tdstore does not read; load it with {}, save its arrays with "
        "numpy.savez, and import that file",
        quote(path.native()), what, reader);
  };
  for (const Other& other : kOthers) {
    if (bytes.starts_with(other.start)) refuse(other.what, other.reader);
  }
  if (bytes.starts_with("version https://git-lfs")) {
    fail<UnsupportedError>("{} is only a Git LFS pointer; `git lfs pull` fetches the data",
                           quote(path.native()));
  }
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(),
                         [](unsigned char c) { return std::tolower(c); });
  // An extension lets the format's library say what is wrong with a damaged file.
  if (bytes.starts_with("\x89HDF\r\n") || extension == ".hdf5" || extension == ".h5")
    fail_needs_import(path, "an HDF5 file", "hdf5");
  if (bytes.starts_with("PAR1") || extension == ".parquet")
    fail_needs_import(path, "a Parquet file", "parquet");
  if (bytes.starts_with("\x93NUMPY")) fail_needs_import(path, "a NumPy array", "npy");
  if (extension == ".jsonl" || extension == ".ndjson" || extension == ".json")
    fail_needs_import(path, "JSON text", "jsonl");
  if (extension == ".csv" || extension == ".tsv") refuse("a table of text", "pandas.read_csv");
}

Foreign read_archive(const os::File& file, ReadRequest request) {
  const std::shared_ptr<Archive> archive = archive_source(file);
  if (is_npz(*archive)) {
    if (!request.may_stream) fail_needs_import(file.path(), "a NumPy archive");
    return read_npz(archive);
  }
  if (!request.may_stream || !request.with_data)
    return {{"archive", read_tree(*archive, "", request)}};
  request.with_data = false;
  return {{"archive", read_tree(*streaming_source(archive), "", request)}};
}

Foreign read_file(const Path& path, const ReadRequest& request) {
  if (request.hdf5_storage != nullptr)
    return describe_storage(expand_hdf5_storage(*request.hdf5_storage, path), {}, request);
  const bool write_through = request.options.write_through;
  const os::File file =
      os::Directory::open(path.parent_path()).open_file(path.filename(), write_through);
  const int64_t size = file.status().size;
  const os::Access access = write_through        ? os::Access::write
                            : request.may_stream ? os::Access::read
                                                 : os::Access::copy_on_write;
  const Bytes mapping = file.map(access, 0, size);
  const std::string_view bytes(reinterpret_cast<const char*>(mapping.get()), size);
  const bool is_consolidated = format::looks_consolidated(std::as_bytes(std::span(bytes)));
  const bool is_safetensors = format::looks_like_safetensors(bytes);
  const bool is_unknown = !is_consolidated && !is_safetensors && !bytes.starts_with("PK");
  // The first bytes of a safetensors file are a length, so they can pass for any signature.
  const bool is_named_safetensors = path.extension() == ".safetensors";
  if (is_unknown && (!is_named_safetensors || bytes.substr(std::min<size_t>(8, size), 1) != "{"))
    refuse_other_formats(path, bytes);
  // The extension lets the parser say what is wrong with a damaged file.
  if (is_safetensors || (is_unknown && is_named_safetensors)) {
    if (!request.may_stream) fail_needs_import(file.path(), "a safetensors file");
    return read_safetensors(mapping, size, file.path());
  }
  if (is_consolidated) {
    Node root = format::parse_file(
        file.path(), [&] { return format::parse_consolidated(mapping, size, write_through); });
    return {{"consolidated", keep_keys(std::move(root), request.options.keys, file.path())}};
  }
  if (is_unknown) {
    fail<CorruptError>(
        "{} is not a .tdz or .npz archive, a safetensors file or a whole consolidated file; for a "
        "store, a memmap directory or a checkpoint, give the folder",
        quote(file.path()));
  }
  if (write_through)
    fail<UnsupportedError>(
        "{} is an archive, whose checksums an edit would break; unzip it and load the folder",
        quote(file.path()));
  return read_archive(file, request);
}

Foreign read_directory(const os::Directory& root, const ReadRequest& request) {
  const std::unique_ptr<Source> source = directory_source(root, request.options.write_through);
  if (source->has_file(format::kMetaFile) || source->has_file("meta.pt")) {
    Foreign found{{"memmap", read_tree(*source, "", request)}};
    if (has_store_marker(root) && !root.status(format::kStoreFolder)) {
      found.partial_copy_warning = found.description.warnings.emplace_back(
          fmt::format("{} is a store without its folder {}, which `cp store/*` leaves out, so a "
                      "ring's rows are in slot order, some may be dead, and any ragged, text or "
                      "compressed keys are missing; copy the whole folder",
                      quote(root.path()), format::kStoreFolder));
    }
    if (source->has_file(Path(format::kStorageMetadata).filename())) {
      found.description.warnings.push_back(fmt::format(
          "{} is the storage of a TorchRL checkpoint, with its rows in slot order and "
          "unwritten ones too; give the folder above it, in which it must be named 'storage'",
          quote(root.path())));
    }
    return found;
  }
  if (source->has_file(format::kStorageMetadata) || source->has_file(kHdf5Storage))
    return read_checkpoint(*source, request);
  throw IoError(
      ENOENT,
      fmt::format(
          "{} is missing, so the folder is not a store, a saved TensorDict or a TorchRL checkpoint",
          quote(root.path_of(format::kMetaFile))));
}

Foreign read_any(const Path& path, const ReadRequest& request) {
  // A save that replaces the tree goes on to delete it, so a read counts only if the tree is still
  // in place afterwards.
  for (;; os::check_interrupt()) {
    const os::Directory root = find_published(path);
    if (!root) {
      if (!os::status(path))
        throw IoError(ENOENT, fmt::format("{} does not exist", quote(path.native())));
      return read_file(path, request);
    }
    try {
      Foreign foreign = read_directory(root, request);
      if (root.is_at(root.path())) return foreign;
    } catch (const Error&) {
      if (root.is_at(root.path())) throw;
    }
  }
}

}  // namespace

void fail_needs_import(const std::string& path, std::string_view what, const char* format) {
  throw NeedsImport(fmt::format("{} is {}; import_data() or `tdstore import` makes a store of it",
                                quote(path), what),
                    format);
}

bool has_store_marker(const os::Directory& root) {
  const os::File file = root.find_file(format::kMetaFile);
  if (!file) return false;
  // A store writes it first. In a store it counts anywhere, as a tool may have formatted the file
  // anew. Anywhere else it could then be the name of a key.
  const std::string marker = fmt::format("\"{}\"", format::kStoreMarker);
  std::string start(64, '\0');
  file.read(0, start.data(), std::ssize(start));
  if (!root.status(format::kStoreFolder)) return start.starts_with("{" + marker + ":\"");
  return (start.find(marker) != std::string::npos ||
          file.read_all(format::kMaxJsonBytes).find(marker) != std::string::npos);
}

Foreign read_foreign(const Path& path, const ReadRequest& request) {
  os::before_long_work();
  Foreign foreign = read_any(path, request);
  Description& found = foreign.description;
  if (!found.rows && !found.root.shape.empty()) found.rows = found.root.shape[0];
  return foreign;
}

}  // namespace tdstore::core
