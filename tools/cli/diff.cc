// diff: two sources' keys, and their values position by position.

#include <algorithm>
#include <cmath>
#include <complex>
#include <cstring>
#include <map>

#include "format/shape.h"
#include "store/convert/json_values.h"
#include "store/lifecycle/attach.h"
#include "store/schema/cast.h"
#include "store/schema/numbers.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"

namespace tdstore::cli {
namespace {

using Form = convert::Leaf::Form;
using Exact = std::complex<long double>;  // holds any element without rounding

struct Difference {
  std::string key;
  std::string kind;
  std::string message;
  Json details = Json::object();
};

Exact exact_value(DType dtype, const std::byte* data) {
  if (dtype == DType::int64 || dtype == DType::uint64) {
    uint64_t bits = 0;
    std::memcpy(&bits, data, sizeof(bits));
    return dtype == DType::int64 ? static_cast<long double>(static_cast<int64_t>(bits))
                                 : static_cast<long double>(bits);
  }
  std::array<double, 2> parts{};
  if (core::component(dtype) != dtype) {
    core::cast(dtype, data, DType::complex128, parts.data(), 1);
  } else {
    core::to_doubles(dtype, data, {parts.data(), 1});
  }
  return {parts[0], parts[1]};
}

// Zero for two NaNs or equal infinities, and infinite if only one side is NaN.
long double gap_between(long double a, long double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isnan(a) || std::isnan(b) ? HUGE_VALL : std::abs(a - b);
}

// The order of an object's members is no difference.
void sort_members(Json& value) {
  if (value.is(Json::Type::object)) std::ranges::sort(value.items, {}, &Json::name);
  for (Json& item : value.items) sort_members(item);
}

std::string canonical(const std::string& text) {
  Json value = Json::parse(text);
  sort_members(value);
  return value.dump();
}

// One value for the whole batch, as the other side would hold it in a row.
std::string in_each_element(const std::string& value, const convert::Leaf& leaf,
                            const convert::Leaf& other) {
  return leaf.shape.empty() ? convert::repeated(value, other.item_shape()) : value;
}

// One key that both sides have.
class KeyComparison {
 public:
  KeyComparison(const convert::Leaf& a, const convert::Leaf& b, const Arguments& arguments)
      : a_(a), b_(b), atol_(arguments.atol), rtol_(arguments.rtol) {}

  void compare(convert::Positions positions, const convert::Items& a, const convert::Items& b) {
    if (a_.shape.size() == b_.shape.size() && a_.dtype == b_.dtype && a.bytes == b.bytes &&
        a.sizes == b.sizes && a.values == b.values &&
        (a.bytes == 0 || std::memcmp(a.data.get(), b.data.get(), a.bytes) == 0))
      return;
    const int64_t pieces = a_.form == Form::ragged ? a_.pieces_in_item() : 1;
    const std::byte* left = a.data.get();
    const std::byte* right = b.data.get();
    for (int64_t i = 0; i < a.count; ++i) {
      if (a_.form == Form::values) {
        const std::string ours = in_each_element(a.values[i], a_, b_);
        const std::string theirs = in_each_element(b.values[i], b_, a_);
        if (ours != theirs && canonical(ours) != canonical(theirs))
          note(positions[i], [&] { return std::pair(ours, theirs); });
        continue;
      }
      for (int64_t piece = i * pieces; piece < (i + 1) * pieces; ++piece) {
        const auto shape = piece_shape(a_, a, piece);
        const auto other = piece_shape(b_, b, piece);
        if (std::ranges::equal(shape, other)) {
          compare_elements(positions[i], left, right, format::byte_size(DType::uint8, shape));
        } else {
          note(positions[i], [&] {
            return std::pair("shape " + shape_text(shape), "shape " + shape_text(other));
          });
        }
        left += format::byte_size(a_.dtype, shape);
        right += format::byte_size(b_.dtype, other);
      }
    }
  }

  std::optional<Difference> result() const {
    if (rows_ == 0) return std::nullopt;
    Difference found{a_.key.to_string(), "values"};
    found.message =
        fmt::format("{} in {}{}; first in row {}: {:.60} against {:.60}", counted(values_, "value"),
                    counted(rows_, "row"), largest_ ? ", by up to " + real_text(largest_) : "",
                    first_row_, first_.first, first_.second);
    found.details.add("values", Json::of_int(values_))
        .add("rows", Json::of_int(rows_))
        .add("first_row", Json::of_int(first_row_))
        .add("max_difference", json_real(largest_));
    return found;
  }

 private:
  static std::span<const int64_t> piece_shape(const convert::Leaf& leaf,
                                              const convert::Items& items, int64_t piece) {
    return leaf.form == Form::ragged ? items.piece_shape(leaf, piece) : leaf.item_shape();
  }

  template <class Describe>
  void note(int64_t row, const Describe& describe) {
    if (values_++ == 0) {
      first_row_ = row;
      first_ = describe();
    }
    if (rows_ == 0 || row != last_row_) ++rows_;
    last_row_ = row;
  }

  bool are_close(const std::byte* left, const std::byte* right) {
    if (!convert::has_plain_values(a_.dtype) || !convert::has_plain_values(b_.dtype)) return false;
    const Exact a = exact_value(a_.dtype, left);
    const Exact b = exact_value(b_.dtype, right);
    const Exact parts{gap_between(a.real(), b.real()), gap_between(a.imag(), b.imag())};
    const long double gap = parts.imag() == 0 ? parts.real() : std::abs(parts);
    if (gap == 0 || (std::isfinite(gap) && gap <= atol_ + (rtol_ > 0 ? rtol_ * std::abs(b) : 0)))
      return true;
    largest_ = std::max(largest_.value_or(0), static_cast<double>(gap));
    return false;
  }

  void compare_elements(int64_t row, const std::byte* left, const std::byte* right, int64_t count) {
    const int64_t left_step = dtype_size(a_.dtype);
    const int64_t right_step = dtype_size(b_.dtype);
    const bool is_alike = a_.dtype == b_.dtype;
    if (count == 0 || (is_alike && std::memcmp(left, right, count * left_step) == 0)) return;
    for (int64_t i = 0; i < count; ++i, left += left_step, right += right_step) {
      if ((is_alike && std::memcmp(left, right, left_step) == 0) || are_close(left, right))
        continue;
      note(row, [&] {
        std::pair<std::string, std::string> texts;
        convert::append_element(texts.first, a_.dtype, left, {.is_json = false});
        convert::append_element(texts.second, b_.dtype, right, {.is_json = false});
        return texts;
      });
    }
  }

  const convert::Leaf& a_;
  const convert::Leaf& b_;
  double atol_;
  double rtol_;
  int64_t values_ = 0;
  int64_t rows_ = 0;
  int64_t first_row_ = 0;
  int64_t last_row_ = 0;
  std::pair<std::string, std::string> first_;
  std::optional<double> largest_;
};

// One value for the whole batch stands for the same value in each of the other side's rows.
bool is_repeated(const convert::Leaf& leaf, const convert::Leaf& other) {
  return leaf.form == Form::values && leaf.shape.empty() && other.by_row;
}

// Adds how the two keys' types differ. False if that leaves no values to compare.
bool compare_types(const convert::Leaf& a, const convert::Leaf& b, std::vector<Difference>& found) {
  const auto add = [&](const char* kind, const std::string& left, const std::string& right) {
    found.push_back({a.key.to_string(), kind, fmt::format("{} against {}", left, right)});
    found.back().details.add("a", json_text(left)).add("b", json_text(right));
  };
  for (const convert::Leaf* leaf : {&a, &b}) {
    if (leaf->form == Form::opaque) {
      fail<UnsupportedError>("{} cannot be compared: {}; leave it out with --exclude",
                             quote_key(leaf->key), leaf->why);
    }
  }
  if (a.type_name() != b.type_name()) add("type", a.type_name(), b.type_name());
  if ((a.form == Form::values) != (b.form == Form::values)) return false;
  if (is_repeated(a, b) || is_repeated(b, a)) return true;
  // A dense key's rows can stand against ragged ones, a piece to each row.
  const bool shapes_agree =
      a.form != b.form
          ? (a.form == Form::ragged ? a : b).shape.size() == 1 && !a.shape.empty() &&
                !b.shape.empty()
          : a.shape.empty() == b.shape.empty() &&
                (a.form == Form::values || std::ranges::equal(a.item_shape(), b.item_shape()));
  if (shapes_agree && ((a.by_row && b.by_row) || a.items() == b.items())) return true;
  add("shape", shape_text(a.shape), shape_text(b.shape));
  return false;
}

// A key that was asked for and that only one side has is a difference, not a mistake.
std::array<std::unique_ptr<convert::Source>, 2> open_both(const Arguments& arguments) {
  std::array<std::unique_ptr<convert::Source>, 2> sides;
  const Keys keys = parse_keys(arguments.keys);
  const Keys exclude = parse_keys(arguments.exclude);
  // Against a store, loose arrays are arranged as an import would arrange them.
  const bool has_store = core::is_store(os::resolve(arguments.path)) ||
                         core::is_store(os::resolve(arguments.destination));
  const convert::SourceOptions options{.wants_rows = true, .keeps_shapes = !has_store};
  sides[0] = open_source(arguments.path, {}, options);
  sides[1] = open_source(arguments.destination, {}, options);
  for (const Keys* given : {&keys, &exclude}) {
    for (const Key& key : *given) {
      const auto has_key = [&](const auto& side) {
        return std::ranges::any_of(
            side->leaves(), [&](const convert::Leaf& leaf) { return key.contains(leaf.key); });
      };
      if (std::ranges::none_of(sides, has_key)) convert::Source::open(arguments.path, {{key}});
    }
  }
  return sides;
}

class Comparison {
 public:
  explicit Comparison(const Arguments& arguments)
      : arguments_(arguments), sides_(open_both(arguments)) {
    const int64_t a_rows = a().rows();
    const int64_t b_rows = b().rows();
    const auto chosen = [&](int64_t rows) {
      return convert::RowList::of(parse_rows(arguments.rows, rows), rows);
    };
    rows_ = chosen(std::min(a_rows, b_rows));
    // The lengths are no difference only if --rows means the same positions on both sides.
    const convert::RowList in_longer = chosen(std::max(a_rows, b_rows));
    if (a().has_rows() && b().has_rows() &&
        (in_longer.start != rows_.start || in_longer.count != rows_.count)) {
      found_.push_back({"", "rows", fmt::format("{} against {}", a_rows, b_rows)});
      found_.back().details.add("a", Json::of_int(a_rows)).add("b", Json::of_int(b_rows));
    }
    pair_keys();
  }

  int64_t rows() const { return rows_.count; }
  int64_t keys() const { return std::ssize(pairs_); }

  std::vector<Difference> run() {
    const auto compare_rows = [&](convert::Positions positions,
                                  const std::vector<convert::Items>& left) {
      const std::vector<convert::Items> right = b().read(positions);
      for (Pair& pair : pairs_) {
        if (!pair.by_row) continue;
        pair.values.compare(
            positions,
            a().leaves()[pair.a].by_row ? left[pair.a] : a().read_leaf(pair.a, positions),
            b().leaves()[pair.b].by_row ? right[pair.b] : b().read_leaf(pair.b, positions));
      }
    };
    if (std::ranges::any_of(pairs_, &Pair::by_row))
      a().scan_rows(rows_, compare_rows, {ProgressLine("comparing").callback()});
    for (Pair& pair : pairs_) {
      if (!pair.by_row) {
        a().scan_leaf(
            pair.a, [&](size_t /*leaf*/, convert::Positions positions, const convert::Items& left) {
              pair.values.compare(positions, left, b().read_leaf(pair.b, positions));
            });
      }
      if (std::optional<Difference> found = pair.values.result())
        found_.push_back(std::move(*found));
    }
    return std::move(found_);
  }

 private:
  struct Pair {
    size_t a;
    size_t b;
    bool by_row;
    KeyComparison values;
  };

  convert::Source& a() { return *sides_[0]; }
  convert::Source& b() { return *sides_[1]; }

  std::map<Key, size_t> chosen_leaves(convert::Source& side) const {
    const Keys keys = parse_keys(arguments_.keys);
    const Keys exclude = parse_keys(arguments_.exclude);
    std::map<Key, size_t> chosen;
    for (size_t i = 0; i < side.leaves().size(); ++i) {
      const auto covers = [&](const Key& key) { return key.contains(side.leaves()[i].key); };
      if ((keys.empty() || std::ranges::any_of(keys, covers)) &&
          std::ranges::none_of(exclude, covers))
        chosen[side.leaves()[i].key] = i;
      side.skip(i);
    }
    return chosen;
  }

  void pair_keys() {
    const std::map<Key, size_t> left = chosen_leaves(a());
    std::map<Key, size_t> right = chosen_leaves(b());
    for (const auto& [key, i] : left) {
      const auto match = right.extract(key);
      if (!match) {
        found_.push_back({key.to_string(), "only_in_a", "only in " + arguments_.path});
        continue;
      }
      const size_t j = match.mapped();
      const convert::Leaf& first = a().leaves()[i];
      const convert::Leaf& second = b().leaves()[j];
      if (!compare_types(first, second, found_)) continue;
      const bool by_row = (first.by_row && second.by_row) || is_repeated(first, second) ||
                          is_repeated(second, first);
      pairs_.push_back({i, j, by_row, {first, second, arguments_}});
      a().skip(i, !by_row);
      b().skip(j, !by_row);
    }
    for (const auto& [key, j] : right)
      found_.push_back({key.to_string(), "only_in_b", "only in " + arguments_.destination});
  }

  const Arguments& arguments_;
  std::array<std::unique_ptr<convert::Source>, 2> sides_;
  convert::RowList rows_;
  std::vector<Pair> pairs_;
  std::vector<Difference> found_;
};

}  // namespace

int diff(const Arguments& arguments) {
  if (!(arguments.atol >= 0 && arguments.rtol >= 0))
    fail<ArgumentError>("--atol and --rtol take numbers that are not negative");
  Comparison comparison(arguments);
  std::vector<Difference> found;
  try {
    found = comparison.run();
  } catch (const EvictedError& error) {
    fail<EvictedError>("{}; compare a snapshot of it", error.what());
  }
  if (arguments.json) {
    Json list = Json::array();
    for (Difference& difference : found) {
      list.items.push_back(
          difference.details
              .add("key", difference.kind == "rows" ? Json() : json_text(difference.key))
              .add("kind", Json::of_string(difference.kind))
              .add("message", json_text(difference.message)));
    }
    print_json(Json::object()
                   .add("equal", Json::of_bool(found.empty()))
                   .add("rows_compared", Json::of_int(comparison.rows()))
                   .add("keys_compared", Json::of_int(comparison.keys()))
                   .add("differences", std::move(list)));
  } else if (found.empty()) {
    print_line(fmt::format("same: {} and {}", counted(comparison.keys(), "key"),
                           counted(comparison.rows(), "row")));
  } else {
    Table table({"KEY", "WHAT", "DIFFERENCE"});
    for (const Difference& difference : found) {
      table.add({difference.key,
                 {difference.kind.starts_with("only") ? "key" : difference.kind, Colour::warning},
                 difference.message});
    }
    table.print();
  }
  return found.empty() ? kFine : kFoundProblems;
}

}  // namespace tdstore::cli
