// Exporting the formats of libraries.h.

#include "store/convert/formats.h"
#include "store/convert/libraries.h"
#include "store/convert/writers.h"

namespace tdstore::convert {

void write_with_library(const Export& job, Format format, std::vector<int64_t> episode_ends) {
  const std::string target = fmt::format("the format {}", name_of(format));
  require_rows(job.source, target);
  const std::vector<Leaf>& leaves = job.source.leaves();
  SinkPlan plan{.format = std::string(name_of(format)),
                .path = job.destination.draft_path(),
                .rows = job.rows.count,
                .leaves = leaves,
                .value_kinds = std::vector<ValueKind>(leaves.size()),
                .attrs = job.source.attrs(),
                .episode_ends = std::move(episode_ends),
                .fps = job.options.fps};
  std::map<size_t, std::string> shared_values;
  for (size_t i = 0; i < leaves.size(); ++i) {
    if (leaves[i].form != Leaf::Form::values) continue;
    plan.value_kinds[i] = kind_of_values(job.source, i, job.rows, target);
    if (!leaves[i].by_row) shared_values[i] = job.source.read_leaf(i, Shape{0}).values[0];
  }
  const std::unique_ptr<Sink> sink = open_sink(plan);
  const auto write_rows = [&](Positions rows, std::vector<Items> items) {
    for (const auto& [leaf, value] : shared_values) items[leaf].values.assign(rows.size(), value);
    sink->write(std::ssize(rows), items);
  };
  job.source.scan_rows(job.rows, write_rows, job.scan_options());
  std::ranges::move(sink->finish(), std::back_inserter(job.report.warnings));
}

}  // namespace tdstore::convert
