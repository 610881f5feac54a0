#include "store/convert/condition_text.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "format/text.h"
#include "store/subsets/conditions.h"

namespace tdstore::convert {
namespace {

constexpr std::string_view kBlanks = " \t\r\n";
constexpr std::string_view kComparisonSigns = "=!<>";
constexpr std::string_view kListOpeners = "[({";
constexpr std::string_view kListClosers = "])}";

bool is_one_of(std::string_view characters, char c) {
  return characters.find(c) != std::string_view::npos;
}

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size()));
  return text.substr(0, text.find_last_not_of(kBlanks) + 1);
}

template <class Number>
std::optional<Operand> operand_as(std::string_view text) {
  Number value{};
  const auto [stop, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || stop != text.data() + text.size()) return std::nullopt;
  return Operand(value);
}

std::optional<Operand> number_or_bool(std::string_view word) {
  std::string text(word.substr(word.starts_with('+') && !word.starts_with("+-") ? 1 : 0));
  for (char& c : text) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (text == "true" || text == "false") return Operand(text == "true");
  if (!text.starts_with('_')) std::erase(text, '_');
  if (std::optional<Operand> whole = operand_as<int64_t>(text)) return whole;
  if (std::optional<Operand> large = operand_as<uint64_t>(text)) return large;
  return operand_as<double>(text);
}

class ConditionParser {
 public:
  explicit ConditionParser(std::string_view text) : text_(text), rest_(trimmed(text)) {}

  Condition parse(const std::function<bool(const Key&)>& holds_text) {
    Key key = take_key();
    std::string comparison = take_comparison();
    std::vector<Word> words;
    if (comparison.ends_with("in")) {
      words = take_list();
    } else {
      if (!rest_.empty() && is_one_of(kListOpeners, rest_[0]))
        refuse("only `in` and `not in` take a list, and text with a bracket goes in quotes");
      words.push_back(take_word(""));
    }
    if (!rest_.empty()) refuse_more();
    const bool is_text = holds_text(key);
    std::vector<Operand> operands;
    operands.reserve(words.size());
    for (const Word& word : words) {
      const auto number = is_text || word.is_quoted ? std::nullopt : number_or_bool(word.text);
      operands.push_back(number.value_or(word.text));
    }
    Condition condition(std::move(key), std::move(comparison), std::move(operands));
    core::check_condition(condition);
    return condition;
  }

 private:
  struct Word {
    std::string text;
    bool is_quoted = false;
  };

  [[noreturn]] void refuse(std::string_view why) const {
    fail<ArgumentError>("cannot read the condition {:.200}: {}", quote(text_), why);
  }
  [[noreturn]] void refuse_more() const {
    refuse(
        "more follows its value; give each condition a --where of its own, and put text that has "
        "such signs in quotes");
  }

  void skip(size_t characters) { rest_ = trimmed(rest_.substr(characters)); }
  bool is_at_quote() const { return rest_.starts_with('"') || rest_.starts_with('\''); }

  // A backslash protects the quote and a backslash.
  std::string take_quoted() {
    std::string text;
    for (size_t i = 1; i < rest_.size(); ++i) {
      if (rest_[i] == rest_[0]) {
        skip(i + 1);
        return text;
      }
      const bool protects = rest_[i] == '\\' && i + 1 < rest_.size() &&
                            (rest_[i + 1] == rest_[0] || rest_[i + 1] == '\\');
      text += rest_[protects ? ++i : i];
    }
    refuse("a quote is not closed");
  }

  // The length of `word` at the start of `text`, or 0 if it is not there or is part of a longer
  // one.
  static size_t word_length(std::string_view text, std::string_view word) {
    if (!text.starts_with(word)) return 0;
    const char next = text.size() > word.size() ? text[word.size()] : ' ';
    return is_one_of(kBlanks, next) || is_one_of(kListOpeners, next) ? word.size() : 0;
  }

  Key take_key() {
    if (is_at_quote()) return Key::parse(take_quoted());
    const auto ends_at = [&](size_t i) {
      const std::string_view tail = rest_.substr(i);
      return is_one_of(kComparisonSigns, tail[0]) ||
             (i > 0 && is_one_of(kBlanks, rest_[i - 1]) &&
              word_length(tail, "in") + word_length(tail, "not") > 0);
    };
    size_t length = 0;
    while (length < rest_.size() && !ends_at(length)) ++length;
    const std::string_view name = trimmed(rest_.substr(0, length));
    if (name.empty()) refuse("it must begin with a key, as in 'next/reward > 0'");
    skip(length);
    return Key::parse(name);
  }

  std::string take_comparison() {
    const std::string signs(rest_.substr(0, rest_.find_first_not_of(kComparisonSigns)));
    skip(signs.size());
    if (!signs.empty()) return signs == "=" ? "==" : signs;
    const bool is_negated = word_length(rest_, "not") > 0;
    skip(word_length(rest_, "not"));
    if (word_length(rest_, "in") == 0) {
      refuse(
          "it needs ==, !=, <, <=, >, >=, in or not in; put all of it in quotes, so that the "
          "shell leaves it alone, as in --where 'next/reward > 0'");
    }
    skip(2);
    return is_negated ? "not in" : "in";
  }

  // Without quotes, it runs to the first of `stops`.
  Word take_word(std::string_view stops) {
    if (is_at_quote()) return {take_quoted(), true};
    const size_t length = std::min(rest_.find_first_of(stops), rest_.size());
    const std::string_view word = trimmed(rest_.substr(0, length));
    if (word.empty()) refuse("a value is missing; empty text is written \"\"");
    // Otherwise `task != pick and step < 5` would pass for one long name.
    if (word.find_first_of("=<>") != std::string_view::npos) refuse_more();
    skip(length);
    return {std::string(word)};
  }

  std::vector<Word> take_list() {
    if (rest_.empty()) refuse("its list is missing, as in 'action in [0, 2]'");
    const size_t kind = kListOpeners.find(rest_[0]);
    const bool has_brackets = kind != std::string_view::npos;
    const std::string_view closer = has_brackets ? kListClosers.substr(kind, 1) : "";
    const std::string stops = fmt::format(",{}", closer);
    if (has_brackets) skip(1);
    std::vector<Word> words;
    while (!rest_.empty() && !(has_brackets && rest_.starts_with(closer))) {
      words.push_back(take_word(stops));
      if (!rest_.starts_with(',')) break;
      skip(1);
    }
    if (!rest_.starts_with(closer))
      refuse(fmt::format("its list needs commas between the values, and a {} at the end", closer));
    skip(closer.size());
    return words;
  }

  std::string_view text_;
  std::string_view rest_;  // has no blank at either end
};

}  // namespace

Condition parse_condition(std::string_view text,
                          const std::function<bool(const Key&)>& holds_text) {
  return ConditionParser(text).parse(holds_text);
}

}  // namespace tdstore::convert
