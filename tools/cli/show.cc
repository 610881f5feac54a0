// show: chosen keys and rows.

#include <fmt/ranges.h>

#include "format/shape.h"
#include "store/convert/json_values.h"
#include "tools/cli/commands.h"
#include "tools/cli/contact_sheet.h"
#include "tools/cli/output.h"
#include "tools/cli/video.h"

namespace tdstore::cli {
namespace {

using convert::Items;
using convert::Leaf;
using convert::Positions;

constexpr int64_t kShownRows = 5;
constexpr int64_t kValuesInRow = 8;
constexpr size_t kTextBytesInRow = 200;
// Past this, the output is held in more memory than it is worth.
constexpr int64_t kMostValues = 10'000'000;

// The text of every chosen item, key by key.
class ShownValues {
 public:
  ShownValues(convert::Source& source, const convert::RowList& rows, const Arguments& arguments)
      : source_(source),
        is_full_(arguments.full || arguments.json),
        style_{.is_json = arguments.json, .is_rounded = !is_full_},
        texts_(source.leaves().size()) {
    if (!is_full_) style_.most_elements = kValuesInRow;
    // So that too much is refused before any of it is read.
    for (const Leaf& leaf : source.leaves()) {
      const int64_t count = leaf.by_row ? rows.count : is_full_ ? leaf.items() : 1;
      spend(count, leaf.item_shape());
    }
    source.scan_rows(rows,
                     [&](Positions /*rows*/, const std::vector<Items>& items) {
                       for (size_t i = 0; i < items.size(); ++i) add(i, items[i]);
                     },
                     {});
    for (size_t i = 0; i < texts_.size(); ++i) {
      if (!source.leaves()[i].by_row) add_whole(i);
    }
  }

  // One for each row, or just one for a key that has no rows.
  std::vector<std::string>& of(size_t leaf) { return texts_[leaf]; }

  std::string as_list(size_t leaf) const {
    return fmt::format("[{}]", fmt::join(texts_[leaf], style_.is_json ? "," : ", "));
  }

 private:
  void spend(int64_t items, std::span<const int64_t> shape) {
    double values = 1;
    for (const int64_t size : shape) values *= static_cast<double>(std::max<int64_t>(size, 1));
    spent_ +=
        static_cast<double>(items) * std::min(values, static_cast<double>(style_.most_elements));
    if (spent_ > kMostValues) {
      fail<ArgumentError>(
          "that is more than the limit of {} values; choose fewer with --keys and "
          "--rows, or export them",
          kMostValues);
    }
  }

  void add(size_t index, const Items& items) {
    const Leaf& leaf = source_.leaves()[index];
    convert::ItemWriter writer(leaf, items, style_);
    for (int64_t i = 0; i < items.count; ++i) {
      const int64_t pieces = leaf.form == Leaf::Form::ragged ? leaf.pieces_in_item() : 0;
      for (int64_t piece = i * pieces; piece < (i + 1) * pieces; ++piece)
        spend(1, items.piece_shape(leaf, piece));
      std::string& text = texts_[index].emplace_back();
      writer.append_next(text);
      if (is_full_ || leaf.form != Leaf::Form::values || text.size() <= kTextBytesInRow) continue;
      size_t end = kTextBytesInRow;
      while ((text[end] & 0xC0) == 0x80) --end;
      text.replace(end, std::string::npos, "...");
    }
  }

  void add_whole(size_t index) {
    const Leaf& leaf = source_.leaves()[index];
    std::vector<std::string>& texts = texts_[index];
    if (leaf.form == Leaf::Form::opaque) {
      const std::string note = fmt::format("({})", leaf.why);
      texts = {style_.is_json ? json_text(note).dump() : note};
      return;
    }
    const int64_t width = std::max<int64_t>(format::byte_size(DType::uint8, leaf.item_shape()), 1);
    const int64_t count =
        is_full_ ? leaf.items() : std::min(leaf.items(), (kValuesInRow + width - 1) / width);
    for (int64_t item = 0; item < count; ++item)
      add(index, source_.read_leaf(index, std::span(&item, 1)));
    if (count < leaf.items()) texts.emplace_back("...");
    if (!leaf.shape.empty()) texts = {as_list(index)};
  }

  convert::Source& source_;
  bool is_full_;
  convert::ValueStyle style_;
  double spent_ = 0;
  std::vector<std::vector<std::string>> texts_;
};

Json literal(std::string text) { return {.type = Json::Type::number, .text = std::move(text)}; }

void print_as_json(const convert::Source& source, const convert::RowList& rows,
                   ShownValues& values) {
  Json data = Json::object();
  size_t leaf = 0;
  convert::for_each_entry(source.layout(), [&](const Key& key, const core::Node& node) {
    Json shown = Json::array();
    if (node.kind != core::Node::Kind::dict) {
      shown = literal(source.leaves()[leaf].by_row ? values.as_list(leaf) : values.of(leaf)[0]);
      values.of(leaf++) = {};
    }
    data.add(as_utf8(key.to_string()), std::move(shown));
  });
  Json json = Json::object();
  const bool is_range = rows.list.empty() && rows.step == 1;
  json.add("rows", source.has_rows() && is_range ? json_ids({rows.start, rows.start + rows.count})
                                                 : Json());
  if (!is_range) json.add("positions", Json::of_shape(rows.chunk(0, rows.count)));
  print_json(json.add("data", std::move(data)));
}

void print_as_table(const convert::Source& source, const convert::RowList& rows,
                    ShownValues& values) {
  Table table({"KEY", ">ROW", "VALUE"});
  for (size_t leaf = 0; leaf < source.leaves().size(); ++leaf) {
    const Leaf& shown = source.leaves()[leaf];
    std::vector<std::string>& texts = values.of(leaf);
    for (int64_t i = 0; i < std::ssize(texts); ++i) {
      table.add({i == 0 ? shown.key.to_string() : "",
                 {shown.by_row ? std::to_string(rows[i]) : "", Colour::faint},
                 std::move(texts[i])});
    }
  }
  table.print();
}

void show_rows(convert::Source& source, const convert::RowList& rows, const Arguments& arguments) {
  if (!arguments.png.empty()) return write_contact_sheet(source, rows, arguments);
  ShownValues values(source, rows, arguments);
  (arguments.json ? print_as_json : print_as_table)(source, rows, values);
}

// The first rows that meet a condition are the oldest, which writers may be evicting. So each lost
// try doubles the head start on them.
void show_matches(convert::Source& source, convert::RowList rows, int64_t most,
                  const Arguments& arguments) {
  for (int64_t lead = 1;; lead *= 2) {
    try {
      show_rows(source, convert::RowList::of(rows.chunk(0, most)), arguments);
      break;
    } catch (const EvictedError&) {
      rows = rows.within(source.first_live_position() + lead, source.rows());
      if (rows.count == 0) throw;
    }
  }
  if (!arguments.json && most < rows.count)
    print_note(fmt::format("{} of the {} rows that match; --rows : shows all", most, rows.count));
}

}  // namespace

int show(const Arguments& arguments) {
  if (!arguments.video.empty()) return write_video(arguments);
  const bool has_where = !arguments.where.empty();
  const auto source = open_source(arguments.path, arguments,
                                  {.wants_rows = chooses_rows(arguments),
                                   .follows_writers = arguments.episode.empty() && !has_where});
  const int64_t by_default = arguments.png.empty() ? kShownRows : kSheetRows;
  const convert::RowList rows = choose_rows(*source, arguments, by_default);
  if (has_where) {
    const bool shows_all = !(arguments.rows + arguments.episode).empty();
    show_matches(*source, rows, shows_all ? rows.count : by_default, arguments);
    return kFine;
  }
  show_rows(*source, rows, arguments);
  if (!arguments.json && !chooses_rows(arguments) && rows.count < source->rows())
    print_note(fmt::format("{} of {} rows; --rows chooses others", rows.count, source->rows()));
  return kFine;
}

}  // namespace tdstore::cli
