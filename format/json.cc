#include "format/json.h"

#include <algorithm>
#include <charconv>
#include <nlohmann/json.hpp>

#include "format/limits.h"

namespace tdstore::format {
namespace {

// Numbers that no writer produces stand in for the words that the parser would refuse.
constexpr auto kStandIns = std::to_array<std::pair<std::string_view, std::string_view>>(
    {{"NaN", "0e-77701"}, {"Infinity", "0e-77702"}, {"-Infinity", "0e-77703"}});

// The parser also refuses an integer that overflows a double. So the digits of one that long follow
// "0." and come before this exponent, with which no writer's number ends.
constexpr std::string_view kLongIntegerMark = "e-77704";
constexpr size_t kLongIntegerDigits = 300;

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool has_long_digits(std::string_view text) {
  size_t run = 0;
  return text.size() >= kLongIntegerDigits && std::ranges::any_of(text, [&](char c) {
           run = is_digit(c) ? run + 1 : 0;
           return run == kLongIntegerDigits;
         });
}

bool is_long_integer(std::string_view number) {
  return number.size() >= kLongIntegerDigits && number[0] != '0' &&
         std::ranges::all_of(number, is_digit);
}

std::string with_stand_ins(std::string_view text) {
  std::string result;
  bool in_string = false;
  while (!text.empty()) {
    const auto* word = std::ranges::find_if(
        kStandIns, [&](const auto& pair) { return !in_string && text.starts_with(pair.first); });
    if (word != kStandIns.end()) {
      result += fmt::format(" {} ", word->second);  // so that it joins no neighbour
      text.remove_prefix(word->first.size());
      continue;
    }
    if (!in_string && is_digit(text[0])) {
      const std::string_view number = text.substr(0, text.find_first_not_of("0123456789.eE+-"));
      result += is_long_integer(number) ? fmt::format("0.{}{}", number, kLongIntegerMark)
                                        : std::string(number);
      text.remove_prefix(number.size());
      continue;
    }
    if (text[0] == '"') in_string = !in_string;
    const std::string_view piece = text.substr(0, text[0] == '\\' ? 2 : 1);
    result += piece;
    text.remove_prefix(piece.size());
  }
  return result;
}

class Builder final : public nlohmann::json_sax<nlohmann::json> {
 public:
  Json take() { return std::move(open_.front().items.front()); }

  bool null() override { return put({}); }
  bool boolean(bool value) override { return put(Json::of_bool(value)); }
  bool number_integer(int64_t value) override { return put(Json::of_int(value)); }
  bool number_unsigned(uint64_t value) override { return number(std::to_string(value)); }
  bool number_float(double /*value*/, const std::string& literal) override {
    for (const auto& [word, stand_in] : kStandIns) {
      if (literal == stand_in) return number(std::string(word));
    }
    // The parser spells the decimal point as the process's locale does.
    std::string text = literal;
    std::ranges::replace(text, ',', '.');
    if (text.ends_with(kLongIntegerMark)) {
      const size_t sign = text.starts_with('-') ? 1 : 0;
      const std::string digits =
          text.substr(sign + 2, text.size() - kLongIntegerMark.size() - sign - 2);
      if (text.compare(sign, 2, "0.") == 0 && is_long_integer(digits))
        return number(text.substr(0, sign) + digits);
    }
    return number(std::move(text));
  }
  bool string(std::string& value) override { return put(Json::of_string(value)); }
  bool binary(binary_t& /*value*/) override { return false; }
  bool key(std::string& name) override {
    name_ = name;
    return true;
  }
  bool start_object(size_t /*size*/) override { return start(Json::object()); }
  bool start_array(size_t /*size*/) override { return start(Json::array()); }
  bool end_array() override {
    Json done = std::move(open_.back());
    open_.pop_back();
    name_ = std::move(done.name);
    return put(std::move(done));
  }
  bool end_object() override {
    std::vector<std::string_view> names;
    names.reserve(open_.back().items.size());
    for (const Json& member : open_.back().items) names.emplace_back(member.name);
    std::ranges::sort(names);
    if (const auto twice = std::ranges::adjacent_find(names); twice != names.end()) {
      fail<Malformed>("{} appears twice", quote(*twice));
    }
    return end_array();
  }
  bool parse_error(size_t /*at*/, const std::string& /*token*/,
                   const nlohmann::json::exception& error) override {
    const std::string_view message = error.what();
    fail<Malformed>("it is not valid UTF-8 JSON ({:.200})", message.substr(message.find(' ') + 1));
  }

 private:
  bool number(std::string literal) {
    return put({.type = Json::Type::number, .text = std::move(literal)});
  }

  bool start(Json container) {
    if (open_.size() > kMaxJsonDepth)
      fail<Malformed>("JSON nests deeper than the limit of {}", kMaxJsonDepth);
    container.name = std::exchange(name_, {});
    open_.push_back(std::move(container));
    return true;
  }

  bool put(Json value) {
    if (++values_ > kMaxJsonValues)
      fail<Malformed>("JSON has more values than the limit of {}", kMaxJsonValues);
    value.name = std::exchange(name_, {});
    open_.back().items.push_back(std::move(value));
    return true;
  }

  std::vector<Json> open_{1};
  std::string name_;
  size_t values_ = 0;
};

std::string string_literal(std::string_view text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '"' && c != '\\'; };
  if (std::ranges::all_of(text, is_plain)) return fmt::format("\"{}\"", text);
  try {
    return nlohmann::json(text).dump();
  } catch (const nlohmann::json::type_error&) {
    fail<Malformed>("{} is not UTF-8", quote(text));
  }
}

void write(const Json& value, std::string& out) {
  const bool is_object = value.is(Json::Type::object);
  if (value.is(Json::Type::null)) {
    out += "null";
  } else if (value.is(Json::Type::string)) {
    out += string_literal(value.text);
  } else if (is_object || value.is(Json::Type::array)) {
    out += is_object ? '{' : '[';
    for (const Json& item : value.items) {
      if (&item != value.items.data()) out += ',';
      if (is_object) out += string_literal(item.name) + ':';
      write(item, out);
    }
    out += is_object ? '}' : ']';
  } else {
    out += value.text;
  }
}

void expect(const Json& value, bool holds, std::string_view wanted) {
  if (!holds) {
    fail<Malformed>("{} should be {}, not {:.60}",
                    value.name.empty() ? "a value" : quote(value.name), wanted, value.dump());
  }
}

}  // namespace

Json Json::parse(std::string_view text) {
  if (std::ssize(text) > kMaxJsonBytes)
    fail<Malformed>("JSON is longer than the limit of {} bytes", kMaxJsonBytes);
  std::string replaced;
  if (text.find("NaN") != std::string_view::npos ||
      text.find("Infinity") != std::string_view::npos || has_long_digits(text)) {
    replaced = with_stand_ins(text);
    text = replaced;
  }
  Builder builder;
  nlohmann::json::sax_parse(text, &builder);
  return builder.take();
}

std::string Json::dump() const {
  std::string out;
  write(*this, out);
  return out;
}

Json Json::of_bool(bool value) { return {.type = Type::boolean, .text = value ? "true" : "false"}; }

Json Json::of_int(int64_t value) { return {.type = Type::number, .text = std::to_string(value)}; }

Json Json::of_string(std::string_view value) {
  return {.type = Type::string, .text = std::string(value)};
}

Json Json::of_shape(std::span<const int64_t> shape) {
  Json list = array();
  for (const int64_t size : shape) list.items.push_back(of_int(size));
  return list;
}

Json& Json::add(std::string_view member, Json value) {
  value.name = member;
  items.push_back(std::move(value));
  return *this;
}

bool Json::as_bool() const {
  expect(*this, is(Type::boolean), "true or false");
  return text == "true";
}

int64_t Json::as_int() const {
  int64_t value = 0;
  const char* last = text.data() + text.size();
  const auto [end, error] = std::from_chars(text.data(), last, value);
  expect(*this, is(Type::number) && error == std::errc() && end == last, "a 64-bit integer");
  return value;
}

int64_t Json::as_count() const {
  const int64_t value = as_int();
  expect(*this, value >= 0, "zero or more");
  return value;
}

const std::string& Json::as_string() const {
  expect(*this, is(Type::string), "a string");
  return text;
}

const std::vector<Json>& Json::as_array() const {
  expect(*this, is(Type::array), "a list");
  return items;
}

const std::vector<Json>& Json::as_object() const {
  expect(*this, is(Type::object), "an object");
  return items;
}

const Json* Json::find(std::string_view member) const {
  const auto found = std::ranges::find(as_object(), member, &Json::name);
  return found == items.end() ? nullptr : &*found;
}

const Json& Json::at(std::string_view member) const {
  const Json* found = find(member);
  if (found == nullptr) fail<Malformed>("{} is missing", quote(member));
  return *found;
}

bool is_utf8(std::string_view text) {
  try {
    string_literal(text);
    return true;
  } catch (const Malformed&) {
    return false;
  }
}

}  // namespace tdstore::format
