#include "tools/cli/output.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>

#include "store/convert/json_values.h"

namespace tdstore::cli {
namespace {

constexpr size_t kWidestPadding = 48;  // one long key does not push every row across the screen

std::string safe_text(std::string_view text) { return as_utf8(format::printable(text)); }

// Up to kWidestPadding. fmt knows which characters are wide.
size_t screen_width(const std::string& text) {
  if (text.size() > 4 * kWidestPadding) return kWidestPadding;
  return kWidestPadding - (fmt::formatted_size("{:<{}}", text, kWidestPadding) - text.size());
}

std::string_view setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::string coloured(const Cell& cell) {
  static const bool has_colour = is_terminal(stdout) && setting("NO_COLOR").empty();
  if (!has_colour || cell.colour == Colour::none || cell.text.empty()) return cell.text;
  constexpr std::array kCodes{0, 1, 31, 2};
  return fmt::format("\x1b[{}m{}\x1b[0m", kCodes[static_cast<size_t>(cell.colour)], cell.text);
}

[[noreturn]] void fail_output() {
  throw std::system_error(errno, std::generic_category(), "cannot write the output");
}

void write_output(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size()) fail_output();
}

}  // namespace

Table::Table(const std::vector<std::string>& headings) {
  std::vector<Cell> row;
  for (const std::string& heading : headings) {
    to_the_right_.push_back(heading.starts_with('>'));
    row.emplace_back(heading.substr(to_the_right_.back() ? 1 : 0), Colour::heading);
  }
  add(std::move(row));
}

void Table::add(std::vector<Cell> row) {
  widths_.resize(std::max(widths_.size(), row.size()));
  to_the_right_.resize(std::max(to_the_right_.size(), row.size()));
  for (size_t i = 0; i < row.size(); ++i) {
    row[i].text = safe_text(row[i].text);
    widths_[i] = std::max(widths_[i], screen_width(row[i].text));
  }
  rows_.push_back(std::move(row));
}

void Table::print() {
  for (const std::vector<Cell>& row : std::exchange(rows_, {})) {
    std::string line;
    size_t owed = 0;  // spaces, which are written only before more text
    for (size_t i = 0; i < row.size(); ++i) {
      const size_t padding = widths_[i] - screen_width(row[i].text);
      if (to_the_right_[i]) owed += padding;
      if (!row[i].text.empty()) line.append(std::exchange(owed, 0), ' ') += coloured(row[i]);
      owed += 2 + (to_the_right_[i] ? 0 : padding);
    }
    write_output(line + '\n');
  }
}

// Bytes that are not UTF-8 could be controls to a terminal in another encoding.
std::string as_utf8(std::string_view text) {
  const auto is_ascii = [](char c) { return (c & 0x80) == 0; };
  if (std::ranges::all_of(text, is_ascii) || format::is_utf8(text)) return std::string(text);
  std::string escaped;
  for (const char c : text)
    escaped += is_ascii(c) ? std::string(1, c) : fmt::format("\\x{:02x}", static_cast<uint8_t>(c));
  return escaped;
}

void print_text(std::string_view text) { write_output(safe_text(text)); }

void print_line(std::string_view text) { write_output(safe_text(text) + '\n'); }

void print_note(std::string_view text) {
  std::fflush(stdout);  // so that the two streams stay in order in one file
  fmt::print(stderr, "tdstore: {}\n", safe_text(text));
}

// The escapes that printable() adds are JSON's own.
void print_json(const Json& value) { print_line(value.dump()); }

void print_warnings(const std::vector<std::string>& warnings) {
  for (const std::string& warning : warnings) print_note("warning: " + warning);
}

void flush_output() {
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) fail_output();
}

bool is_terminal(FILE* stream) {
  return ::isatty(fileno(stream)) != 0 && setting("TERM") != "dumb";
}

Json json_text(std::string_view text) { return Json::of_string(as_utf8(text)); }

Json json_count(std::optional<int64_t> count) { return count ? Json::of_int(*count) : Json(); }

Json json_real(std::optional<double> value) {
  if (!value) return {};
  Json literal{.type = Json::Type::number};
  convert::append_element(literal.text, DType::float64,
                          reinterpret_cast<const std::byte*>(&*value));
  return literal;
}

Json json_ids(IdRange ids) {
  return Json::object().add("start", Json::of_int(ids.start)).add("stop", Json::of_int(ids.stop));
}

std::string size_text(double bytes) {
  constexpr std::array kUnits{"B", "kB", "MB", "GB", "TB", "PB"};
  size_t unit = 0;
  for (; bytes >= 999.95 && unit + 1 < kUnits.size(); ++unit) bytes /= 1000;
  return fmt::format("{:.{}f} {}", bytes, unit == 0 ? 0 : 1, kUnits[unit]);
}

std::string ids_text(IdRange ids) {
  if (ids.size() == 0) return "none";
  return ids.size() == 1 ? std::to_string(ids.start)
                         : fmt::format("{} to {}", ids.start, ids.stop - 1);
}

std::string real_text(std::optional<double> value) {
  if (!value) return "-";
  if (std::isnan(*value)) return "NaN";
  return std::abs(*value) >= 1e4 && std::abs(*value) < 1e9 ? fmt::format("{:.0f}", *value)
                                                           : fmt::format("{:.5g}", *value);
}

std::string counted(int64_t count, std::string_view noun) {
  return fmt::format("{} {}{}", count, noun, count == 1 ? "" : "s");
}

ProgressLine::~ProgressLine() {
  if (needs_clearing_) std::fputs("\r\x1b[K", stderr);
}

Progress ProgressLine::callback() {
  return [this, rewrites = is_terminal(stderr)](int64_t done, int64_t total) {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_shown_ < Seconds(rewrites ? 0.1 : 5)) return;
    last_shown_ = now;
    needs_clearing_ = rewrites;
    const double percent = 100.0 * static_cast<double>(done) / static_cast<double>(total);
    const std::string text =
        fmt::format("{}: {} of {} rows ({:.0f}%)", action_, done, total, percent);
    // Wrapping is off meanwhile, or a narrow terminal would gain a line each time.
    std::fputs((rewrites ? "\r\x1b[?7l" + text + "\x1b[K\x1b[?7h" : text + "\n").c_str(), stderr);
  };
}

}  // namespace tdstore::cli
