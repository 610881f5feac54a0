// The keys or values of a TensorDict, as they were when listed.
#pragma once

#include <memory>
#include <utility>
#include <vector>

namespace tdstore {

// A vector that cannot be changed, and so can be shared with the TensorDict instead of copied. The
// TensorDict may be changed or destroyed while a loop runs over one.
template <class T>
class Listing {
 public:
  using value_type = T;
  using const_iterator = typename std::vector<T>::const_iterator;

  explicit Listing(std::shared_ptr<const std::vector<T>> items) : items_(std::move(items)) {}

  const_iterator begin() const { return items_->begin(); }
  const_iterator end() const { return items_->end(); }
  size_t size() const { return items_->size(); }
  bool empty() const { return items_->empty(); }
  const T& operator[](size_t position) const { return (*items_)[position]; }

  operator std::vector<T>() const { return *items_; }
  bool operator==(const Listing& other) const { return *items_ == *other.items_; }
  bool operator==(const std::vector<T>& other) const { return *items_ == other; }

 private:
  std::shared_ptr<const std::vector<T>> items_;
};

// Two listings side by side, for a loop such as `for (const auto& [key, value] : td.items())`.
template <class First, class Second>
struct PairListing {
  class Iterator {
   public:
    std::pair<const First&, const Second&> operator*() const {
      return {pairs_->keys[position_], pairs_->values[position_]};
    }
    Iterator& operator++() {
      ++position_;
      return *this;
    }
    bool operator==(const Iterator&) const = default;

   private:
    friend PairListing;
    Iterator(const PairListing* pairs, size_t position) : pairs_(pairs), position_(position) {}

    const PairListing* pairs_;
    size_t position_;
  };

  Iterator begin() const { return {this, 0}; }
  Iterator end() const { return {this, size()}; }
  size_t size() const { return keys.size(); }

  Listing<First> keys;
  Listing<Second> values;
};

}  // namespace tdstore
