#include "store/schema/key_index.h"

#include "format/schema_file.h"
#include "format/store_files.h"

namespace tdstore::core {
namespace {

// Two kinds of record: "e" and an index gives an entry; "n", a parent and a name gives an index.
std::string record_key(char kind, int32_t number, std::string_view name = {}) {
  return fmt::format("{}{:08x}{}", kind, number, name);
}

}  // namespace

void KeyIndex::build(const os::Directory& folder, const std::string& scratch_name,
                     const Schema& schema, uint64_t schema_id) {
  SealedDatabase::build(folder, format::kIndexFile, scratch_name, schema_id, [&](const auto& put) {
    for (int32_t i = 0; i < std::ssize(schema); ++i)
      put(record_key('e', i), format::write_entry(schema[i]).dump());
    for (int32_t i = 1; i < std::ssize(schema); ++i)
      put(record_key('n', schema[i].parent, schema[i].name), std::to_string(i));
  });
}

std::unique_ptr<KeyIndex> KeyIndex::open(const os::Directory& folder, uint64_t schema_id) {
  std::optional<SealedDatabase> file = SealedDatabase::open(folder, format::kIndexFile, schema_id);
  return file ? std::make_unique<KeyIndex>(std::move(*file)) : nullptr;
}

std::optional<int32_t> KeyIndex::find(int32_t parent, std::string_view name) const {
  const std::optional<std::string_view> value = database_.get(record_key('n', parent, name));
  if (!value) return std::nullopt;
  return static_cast<int32_t>(format::Json::parse(*value).as_count());
}

std::optional<Entry> KeyIndex::entry(int32_t index) const {
  const std::optional<std::string_view> value = database_.get(record_key('e', index));
  return value ? std::optional(format::parse_entry(format::Json::parse(*value))) : std::nullopt;
}

}  // namespace tdstore::core
