// Data goes to stdout, and everything else to stderr. Users' text is escaped on the way.
#pragma once

#include <chrono>
#include <string>
#include <vector>

#include "format/json.h"
#include "tdstore/options.h"

namespace tdstore::cli {

using format::Json;

// Shown only on a terminal, and not under NO_COLOR.
enum class Colour : uint8_t { none, heading, warning, faint };

struct Cell {
  Cell(std::string cell_text, Colour cell_colour = Colour::none)
      : text(std::move(cell_text)), colour(cell_colour) {}
  Cell(const char* cell_text) : text(cell_text) {}

  std::string text;
  Colour colour = Colour::none;
};

// Columns that are padded to line up.
class Table {
 public:
  Table() = default;
  // A heading that begins with '>' is of a column that is aligned to the right.
  explicit Table(const std::vector<std::string>& headings);

  void add(std::vector<Cell> row);
  // Prints the rows added so far. Later rows keep the widths, and may only widen them.
  void print();

 private:
  std::vector<std::vector<Cell>> rows_;
  std::vector<size_t> widths_;
  std::vector<bool> to_the_right_;
};

void print_text(std::string_view text);  // without ending the line
void print_line(std::string_view text);
void print_note(std::string_view text);
void print_json(const Json& value);
void print_warnings(const std::vector<std::string>& warnings);
// Throws if the output could not be written.
void flush_output();

// Whether the stream is a terminal that can move its cursor.
bool is_terminal(FILE* stream);

// A path or a key need not be UTF-8, but JSON must.
std::string as_utf8(std::string_view text);
Json json_text(std::string_view text);
Json json_count(std::optional<int64_t> count);
// NaN and the infinities are strings.
Json json_real(std::optional<double> value);
Json json_ids(IdRange ids);

std::string size_text(double bytes);
std::string ids_text(IdRange ids);
std::string real_text(std::optional<double> value);  // to five digits
std::string counted(int64_t count, std::string_view noun);

// On a terminal, a line that is rewritten. Elsewhere, a line every few seconds.
class ProgressLine {
 public:
  explicit ProgressLine(std::string action) : action_(std::move(action)) {}
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine();

  Progress callback();

 private:
  std::string action_;
  std::chrono::steady_clock::time_point last_shown_ = std::chrono::steady_clock::now();
  bool needs_clearing_ = false;
};

}  // namespace tdstore::cli
