// One key's figures, which grow a stretch of rows at a time and in any order.
#pragma once

#include <set>

#include "store/stats/summary.h"
#include "store/view/look.h"

namespace tdstore::view {

class KeyScan {
 public:
  static constexpr size_t kMostBadRows = 20;

  // The key must hold numbers.
  explicit KeyScan(const Leaf& key) : key_(key.key), summary_(key.dtype) {}

  void add(Look& look, IdRange items);  // see Look::scan

  core::Summary summary() const;  // of what has been added so far
  // The lowest ids of the rows that have NaN or an infinity.
  const std::set<int64_t>& bad_rows() const { return bad_rows_; }

 private:
  Key key_;
  core::Summary summary_;
  std::set<int64_t> bad_rows_;
};

}  // namespace tdstore::view
