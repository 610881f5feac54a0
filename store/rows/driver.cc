#include "store/rows/driver.h"

#include <algorithm>

#include "store/memory/buffer_pool.h"
#include "store/rows/reshuffle.h"

namespace tdstore::core {
namespace {

void allocate_columns(const Selection& selection, Batch& batch, const Allocator& allocator) {
  check_fits_memory(static_cast<double>(batch.rows), selection.row_bytes);
  for (const Selection::Leaf& leaf : selection.leaves) {
    if (!leaf.is_variable()) {
      batch.columns[leaf.position] = allocate_with(allocator, batch.rows * leaf.dense_bytes());
    } else if (batch.rows == 0) {
      batch.sizes.resize(batch.columns.size());
      batch.columns[leaf.position] = batch.sizes[leaf.position] = allocate_bytes(0);
    }
  }
}

std::span<const int64_t> oldest_rows(const Plan& plan) {
  return plan.oldest.empty() && !plan.lines.empty() ? plan.lines[0].ids : plan.oldest;
}

bool are_all_from(int64_t first, std::span<const int64_t> ids) {
  // The sign bits of the differences gather without a branch.
  int64_t signs = 0;
  for (const int64_t id : ids) signs |= id - first;
  return signs >= 0;
}

// Returns false if the read must start again.
bool copy_lines(Session& session, const Reading& reading, Plan& plan,
                const Allocator& allocator) try {
  const int64_t items = plan.batch.rows;
  DecodedPieces decoded;
  for (const Plan::Line& line : plan.lines) {
    plan.batch.rows = std::ssize(line.ids);
    allocate_columns(*line.keys, plan.batch, allocator);
    if (!line.ids.empty() && !session.copy(reading, *line.keys, line.ids, plan.batch, &decoded))
      return false;
  }
  plan.batch.rows = items;
  return true;
} catch (const NotFilledError&) {
  // An item that a writer has overtaken may have any rows in the plan.
  if (are_all_from(reading.oldest_whole(), oldest_rows(plan))) throw;
  return false;
}

}  // namespace

void Retries::note_loss() {
  ++losses_;
  // A few lost races are normal, whatever the timeout.
  if (deadline_.elapsed() < kLongestAppend) return;
  os::check_interrupt();
  if (!deadline_.passed()) return;
  fail<BusyError>(
      "writers change the rows of {} faster than they can be copied; read fewer at once, or inside "
      "lock()",
      home_.name());
}

Plan::Plan(std::shared_ptr<const Schema> schema, int64_t items) : batch{std::move(schema), items} {
  batch.columns.resize(batch.schema->size());
}

Plan::Plan(const Selection& keys, std::vector<int64_t> ids) : Plan(keys.schema, std::ssize(ids)) {
  lines.push_back({&keys, std::move(ids)});
}

Batch allocate_batch(const Selection& selection, int64_t rows) {
  Batch batch{selection.schema, rows, std::vector<Bytes>(selection.schema->size())};
  allocate_columns(selection, batch, {});
  return batch;
}

bool copy_whole(Session& session, const Reading& reading, Plan& plan, const Allocator& allocator) {
  if (!copy_lines(session, reading, plan, allocator)) return false;
  return are_all_from(reading.oldest_whole(), oldest_rows(plan));
}

Batch read_rows(Session& session, const Planner& planner, const ItemPlanner& replace,
                const Allocator& allocator) {
  return retry(session, [&](Reading& reading, Retries& retries) -> std::optional<Batch> {
    std::optional<Plan> plan = planner(reading, retries);
    if (!plan || !copy_lines(session, reading, *plan, allocator)) return std::nullopt;
    const int64_t oldest_whole = reading.oldest_whole();
    const std::span<const int64_t> oldest = oldest_rows(*plan);
    if (are_all_from(oldest_whole, oldest)) return std::move(plan->batch);
    std::map<int64_t, Batch> replaced;
    for (int64_t i = 0; i < std::ssize(oldest); ++i) {
      for (bool is_whole = oldest[i] >= oldest_whole; !is_whole;) {
        if (!replace) return std::nullopt;
        retries.note_loss();
        std::optional<Plan> item = replace(reading, retries, i, plan->batch);
        if (!item || !copy_lines(session, reading, *item, {})) return std::nullopt;
        is_whole = reading.is_whole(oldest_rows(*item)[0]);
        if (is_whole) replaced.emplace(i, std::move(item->batch));
      }
    }
    replace_rows(plan->batch, replaced);
    return std::move(plan->batch);
  });
}

}  // namespace tdstore::core
