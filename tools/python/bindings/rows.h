// The caller's rows, as the engine's flat list of fields. All need the GIL.
#pragma once

#include <array>
#include <memory_resource>
#include <vector>

#include "tdstore/core/store.h"
#include "tools/python/bindings/output.h"
#include "tools/python/bindings/tensors.h"

namespace tdstore::python {

// Borrows the caller's tensors, and keeps them alive while the GIL is released.
class Input {
 public:
  // `batch_rank` is that of a plain dict. The `schema`, if any, tells which keys are ragged or
  // values. `receiver` is the store that all of the rows are appended to, if they are.
  Input(Output output, nb::handle data, size_t batch_rank = 0, const core::Schema* schema = nullptr,
        const core::Store* receiver = nullptr);

  core::Fields fields() const { return fields_; }
  // For a vector environment's batch, in which a tuple is suspect even if it is the only key.
  void warn_of_lone_tuples() const;

 private:
  // Where a value stands.
  struct Site {
    std::string_view name{};
    int32_t parent = 0;
    size_t depth = 0;
    size_t batch_rank = 0;
    const core::Entry* entry = nullptr;  // null unless the schema has ragged or value keys
  };

  // A tuple of arrays with equally many rows. A vector environment gives one for a Tuple space,
  // with an array for each member, while zip(*rows) gives one with an array for each row.
  struct Tuple {
    size_t field;
    int64_t length;
    int64_t member_rows;
  };

  bool another_key_has_rows(int64_t rows) const;
  void check_tuples();
  void warn_of(const Tuple& tuple) const;
  void convert(nb::handle value, const Site& site);
  void add(nb::handle value, const Site& site, bool may_convert);
  void add_entries(nb::handle entries, const Site& group, size_t batch_rank);
  void add_group(nb::handle entries, nb::handle batch_size, const Site& site, core::Field& field);
  void add_converted(nb::handle converted, const Site& site, core::Field& field);
  const core::Entry* find_entry(const core::Entry* group, std::string_view name);
  std::span<const int64_t> keep_shape(nb::handle sizes);
  bool add_pieces(nb::handle list, const core::Entry& entry, core::Field& field);
  bool add_scalar(nb::handle value, core::Field& field);
  void add_dense(Dense dense, core::Field& field);
  template <class T>
  T* keep(const T& value);

  const core::Schema* schema_ = nullptr;
  const core::Store* receiver_;
  // As groups of keys. The first release stacked a named tuple inside a dict like any tuple, so a
  // handle with torch output still does.
  bool reads_named_tuples_;
  std::vector<Tuple> tuples_;
  std::vector<core::Bytes> joined_;  // the pieces of lists
  size_t last_found_ = 0;
  std::array<std::byte, 4096> stack_;  // enough for a usual row, which then needs no allocation
  std::pmr::monotonic_buffer_resource arena_{stack_.data(), stack_.size()};
  std::pmr::vector<core::Field> fields_{&arena_};
  std::pmr::vector<nb::object> owners_{&arena_};
};

}  // namespace tdstore::python
