#include "tools/cli/element_stats.h"

#include <algorithm>
#include <cmath>

#include "format/shape.h"
#include "format/text.h"
#include "store/convert/leaf_numbers.h"
#include "store/schema/numbers.h"

namespace tdstore::cli {
namespace {

constexpr int64_t kMostElementsPrinted = 256;

std::optional<double> unless_nan(double figure) {
  return std::isnan(figure) ? std::nullopt : std::optional(figure);
}

// In the order of the table's columns.
std::vector<double> figure_list(const core::KeyStats::Figures& figures) {
  std::vector<double> list{figures.minimum, figures.maximum, figures.mean, figures.deviation};
  list.insert(list.end(), figures.quantiles.begin(), figures.quantiles.end());
  return list;
}

std::string element_index(const Shape& shape, int64_t element) {
  Shape index(shape.size());
  for (size_t axis = shape.size(); axis-- > 0; element /= shape[axis])
    index[axis] = element % shape[axis];
  return shape_text(index);
}

}  // namespace

std::string quantile_heading(double quantile) {
  return ">Q" + core::quantile_name(quantile).substr(1);
}

ElementRequest::ElementRequest(const Arguments& arguments, const std::vector<convert::Leaf>& leaves)
    : per_element(arguments.per_element), keys(2 * std::ssize(leaves)) {
  for (const std::string& text : arguments.quantiles) {
    if (const std::optional<double> quantile = parse_real(text, "--quantiles"))
      quantiles.push_back(*quantile);
  }
  quantiles = core::checked_quantiles(quantiles);
  for (const std::string& text : arguments.channel_axis) {
    const size_t sign = text.rfind('=');
    if (sign == std::string::npos || sign + 1 == text.size())
      fail<ArgumentError>("--channel-axis takes KEY=AXIS, such as image=0, not {}", quote(text));
    const Key key = Key::parse(text.substr(0, sign));
    const auto leaf = std::ranges::find(leaves, key, &convert::Leaf::key);
    if (leaf == leaves.end() || !holds_numbers(*leaf)) {
      fail<MissingKeyError>(
          "--channel-axis names {}, which is not one of the keys that get statistics",
          quote_key(key));
    }
    channel_axis[key] = parse_integer(text.substr(sign + 1), "--channel-axis").value_or(0);
  }
}

ElementStats::ElementStats(DType dtype, const core::KeyStats::Options& options)
    : quantiles_(options.quantiles) {
  if (!quantiles_.empty()) together_.emplace(Key(), dtype, Shape(), options);
}

ElementStats::ElementStats(const convert::Leaf& leaf, const ElementRequest& request)
    : ElementStats(leaf.dtype, {.quantiles = request.quantiles, .keys = request.keys}) {
  core::KeyStats::Options options{.quantiles = quantiles_, .keys = request.keys};
  if (const auto axis = request.channel_axis.find(leaf.key); axis != request.channel_axis.end())
    options.channel_axis = axis->second;
  const bool is_dense = leaf.form == convert::Leaf::Form::dense;
  const Shape shape =
      is_dense ? Shape(leaf.item_shape().begin(), leaf.item_shape().end()) : Shape(leaf.rank, -1);
  if (request.per_element || options.channel_axis)
    apart_.emplace(leaf.key, leaf.dtype, shape, std::move(options));
}

void ElementStats::add_values(const std::byte* data, int64_t count) {
  if (together_) together_->add(data, {}, count);
}

void ElementStats::add(const convert::Leaf& leaf, const convert::Items& items) {
  const std::byte* data = items.data.get();
  add_values(data, items.bytes / dtype_size(leaf.dtype));
  if (!apart_) return;
  if (leaf.form == convert::Leaf::Form::dense) {
    apart_->add(data, leaf.item_shape(), items.count);
    return;
  }
  for (int64_t piece = 0; piece < items.count * leaf.pieces_in_item(); ++piece) {
    apart_->add(data, items.piece_shape(leaf, piece));
    data += format::byte_size(leaf.dtype, items.piece_shape(leaf, piece));
  }
}

void ElementStats::add_quantile_cells(std::vector<Cell>& row) const {
  if (!together_) return;
  for (const double figure : together_->figures(0).quantiles)
    row.emplace_back(real_text(unless_nan(figure)));
}

void ElementStats::print_elements(const std::string& name) const {
  if (!apart_ || apart_->channels() < 2) return;  // the key's own line says it all
  std::vector<std::string> headings{">" + name, ">MIN", ">MAX", ">MEAN", ">STD"};
  for (const double quantile : quantiles_) headings.push_back(quantile_heading(quantile));
  headings.emplace_back(">COUNT");
  Table table(headings);
  for (int64_t i = 0; i < std::min(apart_->channels(), kMostElementsPrinted); ++i) {
    const core::KeyStats::Figures figures = apart_->figures(i);
    std::vector<Cell> row{element_index(apart_->shape(), i)};
    for (const double figure : figure_list(figures))
      row.emplace_back(real_text(unless_nan(figure)));
    row.emplace_back(std::to_string(figures.count));
    table.add(std::move(row));
  }
  print_line("");
  table.print();
  if (apart_->channels() > kMostElementsPrinted) {
    print_note(
        fmt::format("left out {} of {}; --json gives them all, and --channel-axis groups them",
                    counted(apart_->channels() - kMostElementsPrinted, "element"), quote(name)));
  }
}

void ElementStats::add_to(Json& key) const {
  if (together_) {
    const std::vector<double> figures = together_->figures(0).quantiles;
    Json quantiles = Json::object();
    for (size_t i = 0; i < figures.size(); ++i)
      quantiles.add(core::quantile_name(quantiles_[i]), json_real(unless_nan(figures[i])));
    key.add("quantiles", std::move(quantiles));
  }
  if (!apart_) return;
  std::vector<std::string> names{"min", "max", "mean", "std"};
  for (const double quantile : quantiles_) names.push_back(core::quantile_name(quantile));
  std::vector<Json> lists(names.size(), Json::array());
  std::vector<int64_t> counts;
  for (int64_t channel = 0; channel < apart_->channels(); ++channel) {
    const core::KeyStats::Figures figures = apart_->figures(channel);
    counts.push_back(figures.count);
    for (size_t i = 0; const double figure : figure_list(figures))
      lists[i++].items.push_back(json_real(unless_nan(figure)));
  }
  Json elements = Json::object();
  elements.add("shape", Json::of_shape(apart_->shape())).add("count", Json::of_shape(counts));
  for (size_t i = 0; i < names.size(); ++i) elements.add(names[i], std::move(lists[i]));
  key.add("elements", std::move(elements));
}

}  // namespace tdstore::cli
