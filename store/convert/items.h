// Reading chosen items out of one node of a tree.
#pragma once

#include "store/convert/source.h"

namespace tdstore::convert {

class ItemReader {
 public:
  explicit ItemReader(const Node& node) : node_(node) {}  // which must outlive it

  // Consecutive items of a mapped tensor are not copied.
  Items read(Positions positions);

 private:
  void index_items();
  int64_t index_at(size_t child, int64_t position) const;

  const Node& node_;
  std::vector<int64_t> offsets_;     // of a ragged tensor's components, in bytes
  std::vector<std::string> values_;  // of a stack of values
};

}  // namespace tdstore::convert
