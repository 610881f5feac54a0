// manifest.json: a store's lasting options, and the features that it has declared.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "tdstore/core/batch.h"

namespace tdstore::format {

// The newest that this release reads. A store has version 1 until it declares a feature.
inline constexpr int64_t kFormatVersion = 2;

// What a store of version 2 may use. A release that does not know one of them refuses the store.
enum class Feature : uint8_t { hiding, late_keys, consumers, rate_limit, scratch };
inline constexpr std::array<std::string_view, 5> kFeatureNames{
    // in that order
    "hiding", "late_keys", "consumers", "rate_limit", "scratch"};

struct Features {
  bool empty() const { return bits == 0; }
  bool has(Feature feature) const { return (bits >> static_cast<int>(feature) & 1) != 0; }
  void add(Feature feature) { bits |= uint32_t{1} << static_cast<int>(feature); }
  std::vector<std::string> names() const;

  uint32_t bits = 0;
};

struct ConsumerName {
  std::string name;
  int64_t number = 0;  // the revision that declared it, which no other name has had
  bool may_skip = false;
};

// The options that a store keeps for life, and what it has declared since. Its capacity is in the
// commit record.
struct Manifest {
  int64_t version() const { return features.empty() ? 1 : kFormatVersion; }

  bool temporary = false;
  std::map<Key, DType> dtypes{};
  Keys exclude{};
  std::optional<Keys> end_keys{};
  std::optional<Key> episode_key{};
  Encodings encodings{};
  Features features{};
  int64_t revision = 0;  // counts the declarations
  Keys scratch{};
  std::vector<core::Schema> late_tables{};  // each has the keys that are filled together
  std::vector<ConsumerName> consumers{};
  bool is_finished = false;
  std::optional<RateLimit> rate_limit{};
};

// The manifest of a new store that has the same lasting options, and has declared nothing else.
Manifest without_declarations(const Manifest& manifest);

// Each throws ArgumentError.
void check_consumer_name(std::string_view name);
void check_rate_limit(const RateLimit& limit);

std::string write_manifest(const Manifest& manifest);
Manifest parse_manifest(std::string_view text);

}  // namespace tdstore::format
