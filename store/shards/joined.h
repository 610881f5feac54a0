// Batches that are dealt from what the shards of a store have read.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "tdstore/core/batch.h"
#include "tdstore/sampling.h"

namespace tdstore::core {

// Whether the column has pieces of any size: it is ragged, has values, or has encoded frames.
bool has_pieces(const Batch& batch, size_t entry);
// Of one column's data, and of its pieces' sizes.
std::pair<int64_t, int64_t> column_bytes(const Batch& batch, size_t entry);
int64_t bytes_of(const Batch& batch);

// What one shard has read. An item is a row, a transition or a slice.
struct Share {
  Batch batch;                  // its ids are the shard's own, and its weights are for a beta of 1
  std::vector<int64_t> places;  // of its first items, among those of all shares
  int64_t id_offset = 0;
  double weight_scale = 1;  // the smallest mass of all shards, over that of this one
};

struct JoinOptions {
  // The keys that the shards' samplers have added.
  std::optional<std::string> index_key{};
  std::optional<std::string> weight_key{};
  std::optional<std::string> mask_key{};
  // The whole sampler's. If it has several lengths, each share has slices of one of them.
  std::optional<SliceOptions> slices{};
};

// The items of all shares, in the order of their places. Thread-safe.
class Joined {
 public:
  // There must be a share, and the places must cover the numbers from 0 on, once each. Throws
  // SchemaError if the shares differ in their keys.
  Joined(std::vector<Share> shares, JoinOptions options);

  int64_t size() const { return std::ssize(items_); }
  // A copy of some items, as one store with the rows of all shards would have drawn them. Frames
  // are decoded only now.
  Batch take(IdRange places, double beta) const;

 private:
  // A unit is an item or, where slices differ in width, one step of a slice.
  struct Unit {
    int32_t share = -1;
    bool is_padding = false;
    int64_t index = 0;
  };

  bool has_widths() const { return options_.slices && options_.slices->length.size() != 1; }
  int64_t width_of(const Share& share) const;
  Schema unit_schema_of(const Share& share) const;
  std::optional<size_t> find(const std::optional<std::string>& key) const;
  void add_mask();
  void find_starts();
  int64_t steps_in(Unit item) const;
  void copy_dense(size_t entry, std::span<const Unit> units, Batch& out) const;
  void copy_pieces(size_t entry, std::span<const Unit> units, Batch& out) const;
  template <class T, class Change>
  void edit(std::optional<size_t> entry, std::span<const Unit> units, Batch& out,
            const Change& change) const;

  std::vector<Share> shares_;
  JoinOptions options_;
  std::shared_ptr<Schema> schema_;  // of a unit
  std::optional<size_t> index_, weight_, mask_;
  std::vector<Unit> items_;
  // By entry and share, where each unit's bytes start in a column of pieces.
  std::vector<std::vector<std::vector<int64_t>>> starts_;
};

}  // namespace tdstore::core
