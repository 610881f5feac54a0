#include "store/rows/stock_meta.h"

#include "format/file_names.h"
#include "format/limits.h"
#include "format/meta_json.h"
#include "format/schema.h"

namespace tdstore::core {
namespace {

using Visit = std::function<void(const std::string& folder, const std::string& text)>;

void visit_groups(const Node& group, const Key& key, const Visit& visit) {
  for (const Node& child : group.children) {
    if (child.kind == Node::Kind::dict) visit_groups(child, key.child(child.name), visit);
  }
  format::Json meta = format::write_meta(group);
  if (key.names.empty()) {
    meta.items.insert(meta.items.begin(), {.type = format::Json::Type::string,
                                           .name = format::kStoreMarker,
                                           .text = "derived from .tdstore"});
  }
  visit(format::relative_path(key), meta.dump());
}

void visit_all(const Schema* schema, const Window& window, const Visit& visit) {
  visit_groups(schema == nullptr
                   ? Node{.shape = {0}}
                   : format::schema_tree(format::without_encoded(*schema), window.extent()),
               {}, visit);
}

std::shared_ptr<const Schema> schema_or_null(Ring& ring) {
  return ring.table() == nullptr ? nullptr : ring.table_or_fail().with_late_keys()->schema;
}

bool says(const os::File& file, const std::string& expected) {
  if (!file || file.status().size > format::kMaxJsonBytes) return false;
  const std::string text = file.read_all(format::kMaxJsonBytes);
  try {
    return text == expected || format::Json::parse(text).dump() == expected;
  } catch (const format::Malformed&) {
    return false;
  }
}

}  // namespace

void write_stock_meta(Ring& ring, const Window& window, bool sync) {
  write_stock_meta(ring.home().root, ring.home().folder, schema_or_null(ring).get(), window, sync);
}

void write_stock_meta(const os::Directory& root, const os::Directory& scratch, const Schema* schema,
                      const Window& window, bool sync) {
  visit_all(schema, window, [&](const std::string& path, const std::string& text) {
    const os::Directory folder = root.open_directory(path);
    const os::File existing = folder.find_file(format::kMetaFile);
    if (!says(existing, text)) {
      folder.replace_file(format::kMetaFile, text, scratch, kFlushScratch, sync);
    } else if (sync) {
      existing.sync();
    }
    if (sync) folder.sync();
  });
}

std::vector<std::string> find_wrong_stock_meta(Ring& ring, const Window& window) {
  std::vector<std::string> wrong;
  visit_all(schema_or_null(ring).get(), window,
            [&](const std::string& folder, const std::string& text) {
              const std::string name = format::join(folder, format::kMetaFile);
              if (!says(ring.home().root.find_file(name), text))
                wrong.push_back(ring.home().root.path_of(name));
            });
  return wrong;
}

}  // namespace tdstore::core
