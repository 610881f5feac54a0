// Links for a copy that leaves rows out and gives the rest new ids.
#pragma once

#include <unordered_map>
#include <vector>

#include "store/episodes/streams.h"

namespace tdstore::core {

// An episode breaks where it lost a row, and the steps after the gap are an incomplete episode.
class Renumbering {
 public:
  // The rows `old_ids` get the ids from `first_id`. The result is valid until the next call.
  const Link* relink(const Link* old_links, IdRange old_ids, int64_t first_id) {
    links_.assign(old_links, old_links + old_ids.size());
    for (int64_t i = 0; i < old_ids.size(); ++i) {
      Link& link = links_[i];
      if (const auto earlier = open_.extract(link.previous)) {
        const auto& [id, before] = earlier.mapped();
        link = {before.episode, id,           before.step + 1U,
                link.writer,    link.is_last, before.lacks_start};
      } else {
        link = {first_id + i, kNoRow,       0,
                link.writer,  link.is_last, link.step > 0 ? 1U : link.lacks_start};
      }
      if (link.is_last == 0) open_[old_ids.start + i] = {first_id + i, link};
    }
    return links_.data();
  }

 private:
  // By the old id of each open episode's last row: its new id and link.
  std::unordered_map<int64_t, std::pair<int64_t, Link>> open_;
  std::vector<Link> links_;
};

}  // namespace tdstore::core
