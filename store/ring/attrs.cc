#include "store/ring/attrs.h"

#include "format/limits.h"
#include "store/ring/locks.h"

namespace tdstore::core {

Attrs read_attrs(const Session& session) {
  if (session.is_foreign()) return {};
  const os::File file = session.folder.open_file(format::kAttrsFile);
  return format::parse_file(
      file.path(), [&] { return format::parse_attrs(file.read_all(format::kMaxJsonBytes)); });
}

void change_attrs(Session& session, const std::function<void(Attrs&)>& change) {
  if (Table* table = session.table()) table->whole();  // refuses a later release's keys
  const Held held = lock_writers(session, session.options.lock_timeout);
  Attrs attrs = read_attrs(session);
  change(attrs);
  std::string text;
  try {
    text = format::write_attrs(attrs);
    format::parse_attrs(text);  // the limits apply to the whole file
  } catch (const format::Malformed& error) {
    fail<ArgumentError>("the attribute cannot be saved: {}", error.what());
  }
  session.folder.replace_file(format::kAttrsFile, text, session.folder, kWriteScratch,
                              session.is_durable());
  if (session.is_durable()) session.folder.sync();
}

}  // namespace tdstore::core
