// Saving: check every key, write the tree into a draft folder, sync it, and swap it in.

#include "format/file_names.h"
#include "format/limits.h"
#include "format/meta_json.h"
#include "format/shape.h"
#include "store/os/waiting.h"
#include "store/tree/draft.h"

namespace tdstore::core {
namespace {

using Kind = Node::Kind;

// A kernel that zeroes new pages of the page cache leaves this many in the CPU's cache for the
// copy.
constexpr int64_t kWriteBytes = int64_t{256} << 10;
constexpr int64_t kBytesBetweenPauses = int64_t{64} << 20;

class Writer {
 public:
  Writer(const os::Directory& root, bool sync) : root_(root), sync_(sync) {}

  void write_folder(const Node& node, const Key& key) {
    const std::string folder = format::relative_path(key);
    folders_.push_back(folder);
    write_text(format::join(folder, format::kMetaFile), meta_text(node, key));
    if (node.is_pickled) {
      write_text(format::join(folder, node.kind == Kind::value ? format::kValuePickle
                                                               : format::kStackPickle),
                 node.text);
    }
    for (size_t i = 0; i < node.children.size(); ++i) {
      const Node& child = node.children[i];
      const Key child_key = key.child(node.kind == Kind::stack ? std::to_string(i) : child.name);
      const std::string path = format::relative_path(child_key);
      if (child.kind == Kind::tensor) {
        // Stock tensordict expects no file for a tensor without elements.
        if (bytes_of(child) > 0)
          write(path + format::kTensorSuffix, child.data.get(), bytes_of(child));
      } else if (child.kind == Kind::ragged) {
        write_ragged(child, child_key, path);
      } else {
        root_.make_directory(path);
        write_folder(child, child_key);
      }
    }
  }

  void finish() const {
    if (!sync_) return;
    for (const std::string& file : files_) root_.open_file(file).sync();
    for (const std::string& folder : folders_) root_.open_directory(folder).sync();
  }

 private:
  static int64_t bytes_of(const Node& tensor) {
    return format::byte_size(tensor.dtype, tensor.shape);
  }

  static std::string meta_text(const Node& node, const Key& key) {
    try {
      std::string text = format::write_meta(node).dump();
      // A value that is within the limits alone may pass them inside its file.
      if (node.kind != Kind::stack) format::Json::parse(text);
      return text;
    } catch (const format::Malformed& error) {
      fail<SchemaError>("{} cannot be saved: {}", quote_key(key), error.what());
    }
  }

  void write_ragged(const Node& ragged, const Key& key, const std::string& path) {
    const Node& values = ragged.children.at(0);
    const Node& sizes = ragged.children.at(1);
    if (sizes.dtype != DType::int64 || sizes.shape.size() != 2 ||
        format::ragged_bytes(values.dtype, sizes) != bytes_of(values)) {
      fail<SchemaError>("the sizes of {} do not add up to its values", quote_key(key));
    }
    write(path + format::kTensorSuffix, values.data.get(), bytes_of(values));
    write(path + format::kSizesSuffix, sizes.data.get(), bytes_of(sizes));
  }

  void write_text(const std::string& path, std::string_view text) {
    write(path, reinterpret_cast<const std::byte*>(text.data()), std::ssize(text));
  }

  void write(const std::string& path, const std::byte* data, int64_t bytes) {
    const os::File file = root_.create_file(path);
    if (data == nullptr) {
      file.allocate(0, bytes);
    } else {
      // One reservation costs less than the write's own, which it makes block by block.
      if (bytes >= kWriteBytes) file.expect(bytes);
      for (int64_t done = 0; done < bytes; done += kWriteBytes) {
        if (done > 0 && done % kBytesBetweenPauses == 0) {
          os::check_interrupt();
          if (sync_) file.start_sync();
        }
        file.write(done, data + done, std::min(kWriteBytes, bytes - done));
      }
      if (sync_) file.start_sync();
    }
    files_.push_back(path);
  }

  const os::Directory& root_;
  bool sync_;
  std::vector<std::string> files_;
  std::vector<std::string> folders_;
};

}  // namespace

void save(const Node& root, const Path& path, const SaveOptions& options) {
  os::before_long_work();
  if (root.kind != Kind::dict && root.kind != Kind::stack)
    fail<SchemaError>("only a TensorDict can be saved; put this value in one");
  format::check_writable(root);
  const Path destination = os::resolve(path);
  if (destination.extension() == ".tdz") {
    fail<ArgumentError>(
        "{} names an archive, but save writes a folder; drop the suffix, or use tensordict's own "
        "save",
        quote(destination.native()));
  }
  constexpr Seconds kLongestOtherSave{600};
  Draft draft(destination, options.sync, kLongestOtherSave);
  const Contents contents = inspect_destination(destination);
  if (contents == Contents::store) {
    throw IoError(EEXIST, fmt::format("will not replace {}: it is a store; choose another path",
                                      quote(destination.native())));
  }
  Writer writer(draft.directory(), options.sync);
  writer.write_folder(root, {});
  writer.finish();
  draft.publish(contents);
}

}  // namespace tdstore::core
