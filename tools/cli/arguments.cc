// From what was typed to keys, numbers and rows.

#include <charconv>
#include <cmath>

#include "store/convert/condition_text.h"
#include "store/convert/source_names.h"
#include "store/convert/where.h"
#include "store/rows/positions.h"
#include "tools/cli/commands.h"
#include "tools/cli/output.h"

namespace tdstore::cli {
namespace {

template <class Number>
std::optional<Number> whole_text_as(std::string_view typed) {
  std::string text(typed.substr(typed.starts_with('+') ? 1 : 0));
  std::erase(text, '_');
  Number value{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return value;
}

convert::RowList rows_by_position(convert::Source& source, const Arguments& arguments,
                                  std::optional<int64_t> by_default) {
  if (const std::optional<int64_t> id = parse_integer(arguments.episode, "--episode")) {
    const convert::Episodes episodes(arguments.path, episode_keys(arguments));
    if (*id >= 0) return episodes.rows_of(*id, source);
    int64_t seen = 0;
    for (const Episode& episode : episodes.all(true)) {
      ++seen;
      if (*id == -seen) return episodes.rows_of(episode, source);
    }
    fail<OutOfRangeError>("episode {} is out of range for {}", *id, counted(seen, "episode"));
  }
  if (!arguments.rows.empty() && !source.has_rows())
    fail<ArgumentError>("{} has no batch dimension, so it has no rows to choose from",
                        quote(arguments.path));
  return convert::RowList::of(arguments.rows.empty() ? Slice{.stop = by_default}
                                                     : parse_rows(arguments.rows, source.rows()),
                              source.rows());
}

}  // namespace

std::optional<double> parse_real(std::string_view text, std::string_view option) {
  if (text.empty()) return std::nullopt;
  const std::optional<double> value = whole_text_as<double>(text);
  if (!value || std::isnan(*value))
    fail<ArgumentError>("{} takes a number, not {}", option, quote(text));
  return value;
}

std::optional<int64_t> parse_integer(std::string_view text, std::string_view option) {
  if (text.empty()) return std::nullopt;
  if (const std::optional<int64_t> value = whole_text_as<int64_t>(text)) return value;
  // "1.000" may be a thousand, so a point counts only with an exponent.
  const double value = whole_text_as<double>(text).value_or(0.5);
  if (text.find_first_of("eE") == std::string_view::npos || value != std::floor(value) ||
      std::abs(value) >= 0x1p63)
    fail<ArgumentError>("{} takes a whole number, not {}", option, quote(text));
  return static_cast<int64_t>(value);
}

std::optional<int64_t> parse_count(std::string_view text, std::string_view option) {
  const std::optional<int64_t> count = parse_integer(text, option);
  if (count.value_or(0) < 0)
    fail<ArgumentError>("{} cannot be negative, but is {}", option, *count);
  return count;
}

convert::EpisodeKeys episode_keys(const Arguments& arguments) {
  convert::EpisodeKeys keys;
  if (!arguments.end_keys.empty()) keys.end_keys = parse_keys(arguments.end_keys);
  if (!arguments.episode_key.empty()) keys.episode_key = Key::parse(arguments.episode_key);
  return keys;
}

Keys parse_keys(const std::vector<std::string>& texts) {
  Keys keys;
  for (const std::string& text : texts) keys.push_back(Key::parse(text));
  return keys;
}

std::vector<Condition> parse_where(const Arguments& arguments, const std::map<Key, Key>& rename) {
  const auto holds_text = [&](const Key& key) {
    Keys names{key, convert::name_before(rename, key)};
    if (rename.contains(key)) names.push_back(rename.at(key));
    return convert::holds_text(arguments.path, names);
  };
  std::vector<Condition> where;
  where.reserve(arguments.where.size());
  for (const std::string& text : arguments.where)
    where.push_back(convert::parse_condition(text, holds_text));
  return where;
}

Slice parse_rows(std::string_view text, int64_t rows) {
  std::vector<std::optional<int64_t>> parts;
  try {
    for (size_t start = 0, colon = 0; colon != std::string_view::npos; start = colon + 1) {
      colon = text.find(':', start);
      parts.push_back(parse_integer(text.substr(start, colon - start), "--rows"));
    }
  } catch (const ArgumentError&) {
    parts.clear();
  }
  if (parts.empty() || parts.size() > 3)
    fail<ArgumentError>("--rows takes a position or START:STOP[:STEP], not {}", quote(text));
  if (parts.size() > 1) return {parts[0], parts[1], parts.size() > 2 ? parts[2].value_or(1) : 1};
  if (!parts[0]) return {};
  const int64_t position = core::id_at({.head = rows}, *parts[0]);
  return {position, position + 1};
}

std::unique_ptr<convert::Source> open_source(const std::string& path, const Arguments& arguments,
                                             convert::SourceOptions options) {
  options.keys = parse_keys(arguments.keys);
  options.exclude = parse_keys(arguments.exclude);
  std::unique_ptr<convert::Source> source = convert::Source::open(path, options);
  print_warnings(source->description().warnings);
  return source;
}

bool chooses_rows(const Arguments& arguments) {
  return !arguments.rows.empty() || !arguments.episode.empty() || !arguments.where.empty();
}

convert::RowList choose_rows(convert::Source& source, const Arguments& arguments,
                             std::optional<int64_t> by_default) {
  const std::vector<Condition> where = parse_where(arguments);
  if (where.empty()) return rows_by_position(source, arguments, by_default);
  ProgressLine line("searching");
  convert::RowList rows =
      convert::rows_where(arguments.path, source, rows_by_position(source, arguments, {}), where,
                          {.progress = line.callback(), .skips_evicted = true});
  if (rows.count == 0) convert::refuse_no_match(quote(arguments.path), where);
  return rows;
}

}  // namespace tdstore::cli
