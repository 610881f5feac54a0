#include "store/convert/source_names.h"

#include <algorithm>
#include <set>

#include "store/convert/reshape_tree.h"

namespace tdstore::convert {
namespace {

SourceNames as_given(const ImportOptions& options) {
  return {options.keys,
          options.exclude,
          options.where,
          options.rename,
          {options.store.end_keys, options.store.episode_key}};
}

}  // namespace

Key name_before(const std::map<Key, Key>& rename, const Key& key) {
  Key found = key;
  size_t longest = 0;
  for (const auto& [old_key, new_key] : rename) {
    if (new_key.names.size() <= longest || !new_key.contains(key)) continue;
    longest = new_key.names.size();
    found = old_key;
    found.names.insert(found.names.end(), key.names.begin() + std::ssize(new_key.names),
                       key.names.end());
  }
  return found;
}

Key name_after(const std::map<Key, Key>& rename, const Key& key) {
  std::map<Key, Key> back;
  for (const auto& [old_key, new_key] : rename) back.emplace(new_key, old_key);
  return name_before(back, key);
}

std::vector<SourceNames> names_in(std::span<const DataSource> sources,
                                  const ImportOptions& options) {
  std::vector<SourceNames> all(sources.size(), as_given(options));
  if (sources.size() == 1 && options.rename.empty()) return all;
  std::set<Key> unused(options.exclude.begin(), options.exclude.end());
  for (const auto& [old_key, new_key] : options.rename) unused.insert(old_key);
  for (size_t i = 0; i < sources.size(); ++i) {
    const std::set<Key> present = keys_in(Source::open(sources[i], {.wants_rows = true})->layout());
    SourceNames& names = all[i];
    std::erase_if(names.rename, [&](const auto& pair) { return !present.contains(pair.first); });
    for (const auto& [old_key, new_key] : names.rename) unused.erase(old_key);
    // Another source may have the old name, and this one the new name.
    const auto own_name = [&](const Key& key) {
      if (present.contains(key)) return key;
      const auto renamed = options.rename.find(key);
      const bool has_new = renamed != options.rename.end() && present.contains(renamed->second);
      return has_new ? renamed->second : name_before(names.rename, key);
    };
    for (Key& key : names.keys) key = own_name(key);
    for (Condition& condition : names.where) condition.key = own_name(condition.key);
    for (const Key& key : std::exchange(names.exclude, {})) {
      if (!present.contains(own_name(key))) continue;
      names.exclude.push_back(own_name(key));
      unused.erase(key);
    }
    if (std::optional<Keys>& keys = names.marks.end_keys) {
      for (Key& key : *keys) key = name_before(names.rename, key);
    }
    if (std::optional<Key>& key = names.marks.episode_key) key = name_before(names.rename, *key);
  }
  if (!unused.empty()) {
    Node layout = Source::open(sources[0], {.wants_rows = true})->layout();
    choose_keys(layout, {*unused.begin()}, {}, sources[0].path());  // throws, and suggests a key
  }
  return all;
}

}  // namespace tdstore::convert
