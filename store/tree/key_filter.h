// A list of keys as a tree, for choosing entries while walking another tree.
#pragma once

#include <map>
#include <string>
#include <string_view>

#include "tdstore/core/tree.h"

namespace tdstore::core {

class KeyFilter {
 public:
  KeyFilter() = default;
  explicit KeyFilter(const Keys& keys);

  // The filter for what is under `name`, or null if none of it is wanted. Notes the visit.
  KeyFilter* enter(const std::string& name);

  // Drops what is not wanted from a tree that has already been read.
  void prune(Node& node);

  // Throws MissingKeyError for a key that no walk has entered.
  void check_all_found(std::string_view path, const Key& prefix = {}) const;

 private:
  std::map<std::string, KeyFilter> children_;
  bool wants_all_ = false;
  bool found_ = false;
};

// Keeps only `keys` of a tree that has been read. Throws MissingKeyError, which names `path`.
Node keep_keys(Node root, const Keys& keys, std::string_view path);

[[noreturn]] void fail_missing_key(std::string_view path, const Key& key);

}  // namespace tdstore::core
