// What a path should hold, and how to read what it does hold.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "tdstore/core/store.h"
#include "tests/support/require.h"

namespace tdstore::testing {

using Values = std::vector<int64_t>;

// The value of a row of zeros. Written rows have values above it.
inline constexpr int64_t kZeros = 0;
// The group that add_keys() adds, its two keys, and what every written row has in them.
inline constexpr const char* kAddedGroup = "added";
inline constexpr const char* kExtraKey = "extra";
inline constexpr int64_t kExtraValue = 7;
inline constexpr const char* kRemarkKey = "remark";
inline constexpr std::string_view kRemark = "sadded later";  // after the tag of a text

// Where that group is. Under "next" it comes before the encoded keys, whose numbers then change.
enum class Added : uint8_t { nowhere, at_root, under_next };

struct Model {
  enum class Kind : uint8_t { nothing, save, store };

  bool operator==(const Model&) const = default;

  int64_t tail() const { return head - std::ssize(values); }
  bool is_live(int64_t id) const { return id >= tail() && id < head; }
  int64_t at(int64_t id) const { return values.at(id - tail()); }
  // Whether every row of `other` is live here too, with the same value.
  bool has_rows_of(const Model& other) const;
  void append(const Values& rows);
  void update(const Values& ids, const Values& rows);
  void set_hidden(const Values& ids, bool is_hidden);
  void drop_before(int64_t id);
  std::string text() const;

  Kind kind = Kind::nothing;
  std::optional<int64_t> capacity{};
  int64_t head = 0;
  Values values{};  // oldest first
  Attrs attrs{};
  Added added = Added::nowhere;
  std::set<int64_t> hidden{};  // of the live rows
};

void require_same(const Model& seen, const Model& expected, std::string_view who);
void require_verified(const VerifyReport& report);

Added added_keys_of(const core::Store& store);

// These throw std::logic_error for a torn row.
Values read_values(const core::Batch& batch);
Model observe(const core::Store& store);
Model observe(const Path& path);  // through a new read-only handle, which must also verify

// The ids of a sample's rows.
Values sampled_ids(const core::Batch& sample);

}  // namespace tdstore::testing
