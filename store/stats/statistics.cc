#include "store/stats/statistics.h"

#include <algorithm>

#include "format/shape.h"
#include "format/text.h"
#include "store/memory/buffer_pool.h"
#include "store/schema/cast.h"
#include "store/schema/numbers.h"

namespace tdstore::core {
namespace {

// Normalising a batch with float32 figures leaves it float32, as most networks need.
DType dtype_of_figures(DType dtype) {
  const int64_t size = dtype_size(component(dtype));
  return size == 8 || (size == 4 && is_whole_number(dtype)) ? DType::float64 : DType::float32;
}

void put_figure(const Entry& entry, std::byte* column, int64_t index, double figure) {
  if (entry.dtype == DType::float64) {
    reinterpret_cast<double*>(column)[index] = figure;
  } else {
    reinterpret_cast<float*>(column)[index] = static_cast<float>(figure);
  }
}

}  // namespace

Keys keys_with_numbers(const Schema& schema, const Keys& asked) {
  Keys keys;
  for (size_t i = 0; i < schema.size(); ++i) {
    const Entry& entry = schema[i];
    if (entry.is_group) continue;
    Key key = key_of(schema, i);
    if (entry.kind != Entry::Kind::value && is_number(entry.dtype)) {
      keys.push_back(std::move(key));
    } else if (std::ranges::find(asked, key) != asked.end()) {
      fail<SchemaError>(
          "{} holds {}, so it has no statistics; leave it out of keys=", quote_key(key),
          entry.kind == Entry::Kind::value ? "text" : dtype_name(entry.dtype));
    }
  }
  if (keys.empty()) fail<SchemaError>("none of the keys holds numbers, so there are no statistics");
  return keys;
}

Statistics::Statistics(std::shared_ptr<const Schema> schema, const StatsOptions& options)
    : schema_(std::move(schema)), quantiles_(checked_quantiles(options.quantiles)) {
  KeyStats::Options shared{.quantiles = quantiles_,
                           .keys = std::ranges::count(*schema_, false, &Entry::is_group)};
  std::map<Key, int64_t> axes = options.channel_axis;
  for (size_t i = 0; i < schema_->size(); ++i) {
    const Entry& entry = (*schema_)[i];
    if (entry.is_group) continue;
    const Key key = key_of(*schema_, i);
    const auto axis = axes.extract(key);
    shared.channel_axis = axis ? std::optional(axis.mapped()) : std::nullopt;
    keys_.try_emplace(i, key, entry.dtype,
                      entry.is_variable() ? Shape(entry.rank, -1) : entry.shape, shared);
  }
  if (!axes.empty()) {
    fail<MissingKeyError>(
        "channel_axis= names {}, which is not one of the keys that get statistics",
        quote_key(axes.begin()->first));
  }
}

int64_t Statistics::add(const Batch& batch) {
  if (batch.rows == 0) return 0;
  int64_t bytes = 0;
  for (auto& [index, stats] : keys_) {
    const Entry& entry = (*schema_)[index];
    const std::byte* data = batch.columns[index].get();
    if (!entry.is_variable()) {
      stats.add(data, entry.shape, batch.rows);
      bytes += batch.rows * format::byte_size(entry.dtype, entry.shape);
      continue;
    }
    const auto* sizes = reinterpret_cast<const int64_t*>(batch.sizes[index].get());
    const int64_t pieces = batch.rows * format::byte_size(DType::uint8, entry.shape);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const std::span shape(sizes + piece * entry.rank, entry.rank);
      stats.add(data, shape);
      data += format::byte_size(entry.dtype, shape);
    }
    bytes += data - batch.columns[index].get();
  }
  return bytes;
}

Batch Statistics::result() const {
  std::vector<std::string> names{"mean", "std", "min", "max"};
  for (const double quantile : quantiles_) names.push_back(quantile_name(quantile));
  Schema schema;
  std::vector<Bytes> columns;
  std::vector<int32_t> places;  // of our entries, in `schema`
  for (const Entry& entry : *schema_) {
    const auto group = static_cast<int32_t>(schema.size());
    places.push_back(group);
    schema.push_back({entry.name, group == 0 ? entry.parent : places[entry.parent], true});
    columns.emplace_back();
    if (entry.is_group) continue;

    const KeyStats& stats = keys_.at(places.size() - 1);
    const auto add_column = [&](const std::string& name, DType dtype) {
      schema.push_back({name, group, false, dtype, stats.shape()});
      return columns.emplace_back(allocate_bytes(stats.channels() * dtype_size(dtype))).get();
    };
    auto* counts = reinterpret_cast<int64_t*>(add_column("count", DType::int64));
    for (const std::string& name : names) add_column(name, dtype_of_figures(entry.dtype));
    for (int64_t channel = 0; channel < stats.channels(); ++channel) {
      const KeyStats::Figures figures = stats.figures(channel);
      counts[channel] = figures.count;
      size_t at = group + 2;
      const auto put = [&](double figure) {
        put_figure(schema[at], columns[at].get(), channel, figure);
        ++at;
      };
      for (const double figure :
           {figures.mean, figures.deviation, figures.minimum, figures.maximum})
        put(figure);
      std::ranges::for_each(figures.quantiles, put);
    }
  }
  return {std::make_shared<const Schema>(std::move(schema)), 1, std::move(columns)};
}

}  // namespace tdstore::core
