// Exporting JSON Lines: one object for each row, nested as its keys are.

#include "format/json.h"
#include "store/convert/json_values.h"
#include "store/convert/writers.h"

namespace tdstore::convert {
namespace {

// The text that comes before each leaf's value, and last what ends the line.
void add_punctuation(const Node& group, std::vector<std::string>& between) {
  between.back() += '{';
  for (const Node& child : group.children) {
    if (&child != group.children.data()) between.back() += ',';
    between.back() += format::Json::of_string(child.name).dump() + ':';
    if (child.kind == Node::Kind::dict) {
      add_punctuation(child, between);
    } else {
      between.emplace_back();
    }
  }
  between.back() += '}';
}

}  // namespace

void write_json_lines(const Export& job) {
  constexpr std::string_view kTarget = "JSON Lines";
  require_rows(job.source, kTarget);
  const std::vector<Leaf>& leaves = job.source.leaves();
  std::vector<std::string> shared_values(leaves.size());
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (!has_plain_values(leaves[i].dtype)) {
      refuse_key(leaves[i].key, kTarget,
                 fmt::format("its elements are {}, which are only bits", leaves[i].type_name()));
    }
    if (!leaves[i].by_row)
      ItemWriter(leaves[i], job.source.read_leaf(i, Shape{0})).append_next(shared_values[i]);
  }
  std::vector<std::string> between(1);
  add_punctuation(job.source.layout(), between);

  const os::File file = job.destination.create_file();
  int64_t written = 0;
  std::string text;
  const auto drain = [&] {
    file.write(written, text.data(), std::ssize(text));
    written += std::ssize(text);
    text.clear();
  };
  const auto write_rows = [&](Positions rows, const std::vector<Items>& items) {
    std::vector<ItemWriter> writers;
    writers.reserve(leaves.size());
    for (size_t i = 0; i < leaves.size(); ++i) {
      refuse_bytes(leaves[i], items[i], kTarget);
      writers.emplace_back(leaves[i], items[i]);
    }
    for (size_t row = 0; row < rows.size(); ++row) {
      for (size_t i = 0; i < leaves.size(); ++i) {
        text.append(between[i]) += shared_values[i];
        if (leaves[i].by_row) writers[i].append_next(text);
      }
      text.append(between.back()) += '\n';
      if (text.size() > 1 << 20) drain();
    }
  };
  job.source.scan_rows(job.rows, write_rows, job.scan_options());
  drain();
}

}  // namespace tdstore::convert
