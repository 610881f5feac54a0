#include "store/view/key_scan.h"

#include <algorithm>
#include <cmath>

#include "store/convert/leaf_numbers.h"

namespace tdstore::view {

void KeyScan::add(Look& look, IdRange items) {
  const size_t number = std::ranges::find(look.keys(), key_, &Leaf::key) - look.keys().begin();
  const Leaf& leaf = look.keys().at(number);
  look.scan(number, items, [&](const convert::Items& read, const auto& id_of) {
    const int64_t count = read.bytes / dtype_size(leaf.dtype);
    const std::optional<int64_t> first_bad = summary_.add(read.data.get(), count);
    if (!first_bad) return;
    std::vector<double> values(count);
    core::to_doubles(leaf.dtype, read.data.get(), values);
    for (int64_t element = *first_bad; element < count; ++element) {
      if (std::isfinite(values[element])) continue;
      const int64_t id = id_of(item_holding(leaf, read, element));
      if (bad_rows_.size() == kMostBadRows && id >= *bad_rows_.rbegin()) return;
      bad_rows_.insert(id);
      if (bad_rows_.size() > kMostBadRows) bad_rows_.erase(std::prev(bad_rows_.end()));
    }
  });
}

core::Summary KeyScan::summary() const {
  core::Summary finished = summary_;
  finished.finish();
  return finished;
}

}  // namespace tdstore::view
