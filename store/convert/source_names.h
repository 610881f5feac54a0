// The keys that an import's options name, as each of its sources knows them.
#pragma once

#include <map>

#include "store/convert/episodes.h"

namespace tdstore::convert {

struct SourceNames {
  Keys keys;
  Keys exclude;
  std::vector<Condition> where;
  std::map<Key, Key> rename;  // only of the keys that this source has
  EpisodeKeys marks;
};

// One for each source. A key to exclude or rename that no source has is a MissingKeyError.
std::vector<SourceNames> names_in(std::span<const DataSource> sources,
                                  const ImportOptions& options);

// The key that `rename` would give this name, or else `key` itself.
Key name_before(const std::map<Key, Key>& rename, const Key& key);
// The name that `rename` gives this key.
Key name_after(const std::map<Key, Key>& rename, const Key& key);

}  // namespace tdstore::convert
