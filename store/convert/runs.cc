#include "store/convert/runs.h"

#include <algorithm>

#include "format/shape.h"
#include "store/os/waiting.h"
#include "store/schema/key_names.h"

namespace tdstore::convert {
namespace {

core::Description with_labels(core::Description found, int64_t rows, bool replaces_labels) {
  set_rows(found.root, rows);
  const Key key = core::default_episode_key();
  Node* node = &found.root;
  for (const std::string& name : key.names) {
    const bool is_last = name == key.names.back();
    const auto child = std::ranges::find(node->children, name, &Node::name);
    const bool is_there = child != node->children.end();
    if (node->kind != Node::Kind::dict ||
        (is_there && is_last && replaces_labels && core::is_container(*child)))
      refuse_key(key.names[0], "an export by episode", "that name is needed for the labels");
    Node made{.name = name, .shape = node->shape};
    if (is_last) made = {Node::Kind::tensor, name, node->shape, DType::int64};
    if (is_there && is_last && replaces_labels) *child = made;
    node = is_there ? &*child : &node->children.emplace_back(made);
  }
  return found;
}

struct LabelledRow {
  int64_t position;  // in the inner source
  int64_t label;
};

class LabelledSource final : public Source {
 public:
  LabelledSource(std::unique_ptr<Source> inner, std::vector<LabelledRow> rows, bool replaces_labels)
      : Source(with_labels(inner->description(), std::ssize(rows), replaces_labels)),
        inner_(std::move(inner)),
        rows_(std::move(rows)),
        is_added_(leaves().size() > inner_->leaves().size()) {
    if (is_added_ || replaces_labels)
      labels_ =
          std::ranges::find(leaves(), core::default_episode_key(), &Leaf::key) - leaves().begin();
    for (size_t i = 0; i < leaves().size(); ++i) {
      if (i == labels_ || !leaves()[i].by_row || inner_->leaves()[inner_leaf(i)].by_row) continue;
      refuse_key(leaves()[i].key, "this export",
                 fmt::format("it does not have an item for each step, but its {} items would pass "
                             "for those of the chosen rows",
                             rows_.size()));
    }
  }

  // Leaves that are not by row are only ever read alone.
  std::vector<Items> read_leaves(std::span<const size_t> chosen, Positions positions) override {
    std::vector<size_t> inner;
    for (const size_t leaf : chosen) {
      if (leaf != labels_) inner.push_back(inner_leaf(leaf));
    }
    const bool by_row = chosen.empty() || leaves()[chosen[0]].by_row;
    std::vector<Items> items = inner_->read_leaves(inner, by_row ? look_up(positions) : positions);
    if (const auto label = std::ranges::find(chosen, labels_); label != chosen.end())
      items.insert(items.begin() + (label - chosen.begin()), read_labels(positions));
    return items;
  }

  std::vector<double> priorities(Positions rows) override {
    return inner_->priorities(look_up(rows));
  }

  double max_priority() const override { return inner_->max_priority(); }
  Attrs attrs() const override { return inner_->attrs(); }

 private:
  size_t inner_leaf(size_t leaf) const { return is_added_ && leaf > labels_ ? leaf - 1 : leaf; }

  std::vector<int64_t> look_up(Positions rows) const {
    std::vector<int64_t> found;
    for (const int64_t row : rows) found.push_back(rows_[row].position);
    return found;
  }

  Items read_labels(Positions rows) const {
    const int64_t width = format::byte_size(DType::uint8, leaves()[labels_].item_shape());
    const auto labels = std::make_shared<std::vector<int64_t>>();
    for (const int64_t row : rows) labels->insert(labels->end(), width, rows_[row].label);
    return {std::ssize(rows),
            {labels, reinterpret_cast<std::byte*>(labels->data())},
            8 * std::ssize(*labels)};
  }

  std::unique_ptr<Source> inner_;
  std::vector<LabelledRow> rows_;
  bool is_added_;
  size_t labels_ = std::numeric_limits<size_t>::max();  // the leaf that is not read from `inner_`
};

}  // namespace

Runs::Runs(const Episodes& episodes, const Source& source, const RowList& rows, bool is_reversed) {
  std::vector<bool> is_chosen(source.rows());
  for (int64_t i = 0; i < rows.count; ++i) {
    if (rows[i] >= 0) is_chosen[rows[i]] = true;
  }
  positions_.reserve(rows.count);
  for (const Episode& episode : episodes.all()) {
    os::check_interrupt();
    const RowList steps = episodes.rows_of(episode, source);
    const bool has_ended = episode.ended && episode.ended_by != EndedBy::writer;
    const bool has_start = episode.first_step == 0 && (episode.complete || !episode.ended);
    std::optional<int64_t> last_step;
    for (int64_t i = 0; i < steps.count; ++i) {
      if (steps[i] < 0 || steps[i] >= source.rows() || !is_chosen[steps[i]]) continue;
      if (is_reversed || last_step != i - 1) {
        has_gaps_ |= last_step.has_value();
        runs_.push_back({.label = last_step ? source.first_id() + steps[i] : episode.id,
                         .has_start = has_start && i == 0});
      }
      last_step = i;
      positions_.push_back(steps[i]);
      runs_.back().stop = std::ssize(positions_);
      runs_.back().has_end = has_ended && i + 1 == steps.count;
    }
  }
  if (std::ssize(positions_) != rows.count) fail<EvictedError>("rows were evicted meanwhile");
}

Runs::Runs(const Source& source, const RowList& rows) : positions_(rows.chunk(0, rows.count)) {
  for (int64_t i = 0; i < rows.count; ++i) {
    if (i == 0 || rows[i] != rows[i - 1] + 1)
      runs_.push_back({.label = source.first_id() + rows[i]});
    runs_.back().stop = i + 1;
  }
  has_gaps_ = runs_.size() > 1;
}

Positions Runs::rows_of(const Run& run) const {
  const int64_t first = &run == runs_.data() ? 0 : (&run - 1)->stop;
  return std::span(positions_).subspan(first, run.stop - first);
}

LabelledRows::LabelledRows(std::unique_ptr<Source> inner, const Runs& runs, Order order,
                           bool replaces_labels) {
  std::vector<LabelledRow> rows;
  for (const Runs::Run& run : runs.all()) {
    for (const int64_t position : runs.rows_of(run)) rows.push_back({position, run.label});
  }
  const int64_t sign = order == Order::newest_first ? -1 : 1;
  const auto rank = [&](const LabelledRow& row) { return sign * row.position; };
  if (order != Order::by_episode) std::ranges::sort(rows, {}, rank);
  const auto place_of = [&](int64_t position) {
    return std::ranges::lower_bound(rows, sign * position, {}, rank) - rows.begin();
  };
  for (const Runs::Run& run : runs.all()) {
    const Positions steps = runs.rows_of(run);
    const int64_t length = std::ssize(steps);
    if (order == Order::by_episode) {
      digest.add(run.stop - length, run.stop - 1, length);
    } else {
      digest.add(place_of(steps.front()), place_of(steps.back()), length);
    }
  }
  source = std::make_unique<LabelledSource>(std::move(inner), std::move(rows), replaces_labels);
}

}  // namespace tdstore::convert
