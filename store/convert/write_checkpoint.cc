// Exporting a folder that TorchRL's ReplayBuffer.loads() accepts. It needs no pickle.

#include <cmath>

#include "format/json.h"
#include "format/limits.h"
#include "format/torchrl_checkpoint.h"
#include "store/convert/writers.h"
#include "store/os/waiting.h"

namespace tdstore::convert {
namespace {

constexpr std::string_view kCheckpoint = "a TorchRL checkpoint";
constexpr int64_t kMostCheckpointRows = std::numeric_limits<int32_t>::max();  // TorchRL's counter
constexpr double kCheckpointEps = 1e-8;

double checked_exponent(std::optional<double> given, double otherwise, std::string_view name) {
  if (given && !(std::isfinite(*given) && *given >= 0))
    fail<ArgumentError>("{} must be a number that is not negative, but is {}", name, *given);
  return given.value_or(otherwise);
}

// The leaves of a PrioritizedSampler's two trees. Samplers without state ignore these files.
void write_sampler(const Export& job, FileSet& files, int64_t slots_in_row, int64_t capacity) {
  constexpr int64_t kChunkRows = 1 << 14;
  const double alpha = checked_exponent(job.options.alpha, 0.6, "alpha");
  const double beta = checked_exponent(job.options.beta, 0.4, "beta");
  const int64_t slots = capacity * slots_in_row;
  job.destination.check_space(8 * slots);
  const size_t sums = files.add("sampler/sumtree.memmap", 8 * slots);
  const size_t minimums = files.add("sampler/mintree.memmap", 8 * slots);
  double largest = 0;
  int64_t largest_at = 0;
  for (int64_t first = 0; first < job.rows.count; first += kChunkRows) {
    os::check_interrupt();
    const std::vector<int64_t> positions = job.rows.chunk(first, kChunkRows);
    std::vector<double> values = job.source.priorities(positions);
    values.resize(positions.size() * slots_in_row, 1);
    for (size_t i = 0; i < values.size(); ++i) {
      if (values[i] > largest) {
        largest = values[i];
        largest_at = first * slots_in_row + static_cast<int64_t>(i);
      }
      values[i] = std::pow(values[i] + kCheckpointEps, alpha);
    }
    for (const size_t file : {sums, minimums})
      files.append(file, values.data(), 8 * std::ssize(values));
  }
  const std::vector<double> unwritten(kChunkRows, std::numeric_limits<float>::max());
  for (int64_t slot = job.rows.count * slots_in_row; slot < slots; slot += kChunkRows) {
    os::check_interrupt();
    files.append(minimums, unwritten.data(), 8 * std::min(kChunkRows, slots - slot));
  }
  files.add_text("sampler/sampler_metadata.json",
                 fmt::format(R"({{"_alpha": {:.17e}, "_beta": {:.17e}, "_eps": {}, )"
                             R"("_max_priority": [{:.17e}, {}.0], "_max_capacity": {}.0, )"
                             R"("_schema_version": 1}})",
                             alpha, beta, kCheckpointEps,
                             std::max(largest, job.source.max_priority()), largest_at, slots));
}

}  // namespace

void write_checkpoint(const Export& job) {
  // TorchRL cannot store ragged tensors, and loads every row of a text key as the first.
  job.require_dense(kCheckpoint);
  require_rows(job.source, kCheckpoint);
  const ExportOptions& options = job.options;
  const int64_t rows = job.rows.count;
  const int64_t capacity =
      options.capacity.value_or(job.source.description().capacity.value_or(rows));
  const int64_t slots_in_row = std::max<int64_t>(job.source.environments(), 1);
  if (rows == 0) fail<EmptyError>("there is no row to export, and {} needs one", kCheckpoint);
  if (capacity < rows || capacity > kMostCheckpointRows / slots_in_row) {
    fail<ArgumentError>(
        "the capacity of {} must be from its {} rows to {}, but is {}; give "
        "capacity= (--capacity)",
        kCheckpoint, rows, kMostCheckpointRows / slots_in_row, capacity);
  }
  if (options.batch_size && *options.batch_size < 1)
    fail<ArgumentError>("the batch size must be above zero, but is {}", *options.batch_size);
  for (const Node& child : job.source.layout().children) {
    if (child.name == "storage_metadata.json")
      refuse_key(child.name, kCheckpoint, "TorchRL uses that name itself");
  }
  job.report.capacity = capacity;

  const std::unique_ptr<FileSet> files = folder_files(job.destination);
  write_sampler(job, *files, slots_in_row, capacity);
  write_memmap_tree(job, *files, "storage", capacity);
  files->add_text(
      format::kStorageMetadata,
      fmt::format(R"({{"metadata": {{}}, "is_pytree": false, "len": {}}})", rows * slots_in_row));
  files->add_text(format::kWriterMetadata,
                  fmt::format(R"({{"cursor": {}, "write_count": {}}})", rows % capacity, rows));
  files->add_text("buffer_metadata.json",
                  fmt::format(R"({{"batch_size": {}}})",
                              options.batch_size ? std::to_string(*options.batch_size) : "null"));
  files->finish();
}

}  // namespace tdstore::convert
