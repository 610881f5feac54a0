// The keys of a sampler's batches: those that are read, and those that it adds.
#pragma once

#include <algorithm>
#include <span>

#include "store/memory/buffer_pool.h"
#include "store/rows/session.h"
#include "tdstore/core/sampler.h"

namespace tdstore::core {

struct Layout {
  struct Wanted {
    bool weight = false;
    bool mask = false;
    bool n_step = false;
    bool future = false;
  };

  Layout(Session& session, const SamplerOptions& options, Wanted wanted);
  // For a consumer. Here an empty list of keys means none.
  Layout(Table& table, const Keys& keys, const std::optional<std::string>& index_key,
         const std::optional<std::string>& deliveries_key);

  // Fills an added column with value(i) for row i. Rows that have a batch size of their own repeat
  // it across that.
  template <class T, class Value>
  void put(Batch& batch, int32_t position, int64_t rows, const Allocator& allocator,
           Value value) const {
    if (position == 0) return;
    batch.columns[position] = allocate_with(allocator, rows * repeats * int64_t{sizeof(T)});
    T* out = reinterpret_cast<T*>(batch.columns[position].get());
    if (repeats == 1) {
      for (int64_t i = 0; i < rows; ++i) out[i] = value(i);
    } else {
      for (int64_t i = 0; i < rows; ++i) std::fill_n(out + i * repeats, repeats, value(i));
    }
  }

  std::shared_ptr<const Selection> selection;
  int64_t repeats = 1;
  // Positions in the selection's schema, or 0 for nowhere.
  int32_t index = 0;
  int32_t weight = 0;
  int32_t mask = 0;
  int32_t gamma = 0;
  int32_t steps = 0;
  int32_t future_steps = 0;
  int32_t deliveries = 0;
};

// Adds a group at the root of a batch, and returns its position. Throws SchemaError if the name is
// taken, and says to pass `option`.
int32_t add_group(Schema& schema, const std::string& name, std::string_view option, Shape shape);

// To a sampler, a row that lacks a late key that it reads counts as hidden.
std::string advice_on_hidden(const Session& session, int64_t rows);

// Warns if `who`, which needs `steps` more steps after each row, must wait for writers to close.
void warn_of_endless_episodes(Session& session, std::string_view who, int64_t steps);

}  // namespace tdstore::core
