#include "store/rows/attrs.h"

#include "format/json.h"
#include "format/limits.h"

namespace tdstore::core {

Attrs read_attrs(const Home& home) {
  if (home.is_foreign()) return {};
  const os::File file = home.folder.open_file(format::kAttrsFile);
  return format::parse_file(
      file.path(), [&] { return format::parse_attrs(file.read_all(format::kMaxJsonBytes)); });
}

void change_attrs(Ring& ring, const std::function<void(Attrs&)>& change) {
  if (Table* table = ring.table()) table->whole();  // refuses a later release's keys
  const Home& home = ring.home();
  const Held edits = ring.lock_edits();
  Attrs attrs = read_attrs(home);
  change(attrs);
  std::string text;
  try {
    text = format::write_attrs(attrs);
    format::parse_attrs(text);  // the limits apply to the whole file
  } catch (const format::Malformed& error) {
    fail<ArgumentError>("the attribute cannot be saved: {}", error.what());
  }
  home.folder.replace_file(format::kAttrsFile, text, home.folder, kEditScratch, home.is_durable());
  if (home.is_durable()) home.folder.sync();
}

}  // namespace tdstore::core
