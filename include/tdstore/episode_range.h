// A store's episodes one after another, without a list of them all.
#pragma once

#include <functional>
#include <iterator>
#include <vector>

#include "tdstore/options.h"

namespace tdstore {

namespace detail {
// Gives some more episodes at each call, and none at the end.
using NextEpisodes = std::function<std::vector<Episode>()>;
}  // namespace detail

// For one pass, as in `for (const Episode& episode : store.iter_episodes())`.
class EpisodeRange {
 public:
  class Iterator {
   public:
    using value_type = Episode;
    using difference_type = std::ptrdiff_t;

    const Episode& operator*() const { return range_->page_[range_->at_]; }
    Iterator& operator++() {
      ++range_->at_;
      range_->turn_page();
      return *this;
    }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return range_->page_.empty(); }

   private:
    friend class EpisodeRange;
    explicit Iterator(EpisodeRange* range) : range_(range) {}
    EpisodeRange* range_;
  };

  explicit EpisodeRange(detail::NextEpisodes next_page) : next_page_(std::move(next_page)) {}

  Iterator begin() {
    turn_page();
    return Iterator(this);
  }
  std::default_sentinel_t end() const { return {}; }

 private:
  void turn_page() {
    if (at_ < page_.size()) return;
    page_ = next_page_();
    at_ = 0;
  }

  detail::NextEpisodes next_page_;
  std::vector<Episode> page_;
  size_t at_ = 0;
};

}  // namespace tdstore
