#include "tests/model/promises.h"

#include <algorithm>

#include "tests/model/operations.h"

namespace tdstore::testing {
namespace {

Model rows_alone(Model model) {
  model.attrs.clear();
  model.hidden.clear();
  return model;
}

bool is_reported(const RowReport& report, int64_t id) {
  return std::ranges::any_of(report.dropped,
                             [&](IdRange ids) { return id >= ids.start && id < ids.stop; });
}

}  // namespace

Promises::Promises(const Model& flushed)
    : now_(flushed),
      possible_now_{flushed},
      since_flush_{rows_alone(flushed)},
      attrs_{flushed.attrs},
      hidings_{flushed} {}

void Promises::start(const Operation& operation) {
  possible_now_ = operation.unfinished({.store = now_});
  possible_now_.push_back(operation.result({.store = now_}).store);
  for (const Model& model : possible_now_) {
    if (rows_alone(model) != rows_alone(now_)) since_flush_.push_back(rows_alone(model));
    if (model.attrs != now_.attrs) attrs_.push_back(model.attrs);
    if (model != now_) hidings_.push_back(model);
  }
}

void Promises::finish(const Operation& operation) {
  const Model result = possible_now_.back();
  if (rows_alone(result) != rows_alone(now_)) last_returned_ = since_flush_.size() - 1;
  if (result.attrs != now_.attrs) attrs_ = {result.attrs};
  if (operation.flushes) {
    since_flush_ = {rows_alone(result)};
    last_returned_ = 0;
    hidings_ = {result};
  }
  now_ = result;
  possible_now_ = {now_};
}

Model Promises::check_live(const core::Store& store) {
  now_ = observe(store);
  if (std::ranges::count(possible_now_, now_) == 0)
    require_same(now_, possible_now_.back(), "the live store");
  possible_now_ = {now_};
  return now_;
}

Model Promises::check_after_power_loss(const core::Store& store) const {
  Model found = observe(store);
  const Model& flushed = since_flush_.front();
  const auto require_that = [&](bool holds, std::string_view broken) {
    if (holds) return;
    require(false, "{}\n  found:   {}\n  flushed: {}\n  latest:  {}", broken, found.text(),
            flushed.text(), since_flush_.back().text());
  };

  // An eviction counts from the moment at which its write starts.
  Model owed = flushed;
  for (const Model& model : since_flush_) owed.drop_before(model.tail());
  for (int64_t id = owed.tail(); id < owed.head; ++id)
    require_that(found.is_live(id), "a flushed row is missing");

  // The rows of one moment have values that their ids had, and all or none of each update.
  const auto has_the_rows = [&](const Model& model) {
    return model.capacity == found.capacity && model.added == found.added &&
           model.has_rows_of(found);
  };
  require_that(std::ranges::any_of(since_flush_, has_the_rows),
               "the store never held these rows together since its last flush");

  if (const std::optional<RowReport> report = store.recovery()) {
    require_that(report->rows == std::ssize(found.values), "recovery() miscounts the rows");
    const auto is_accounted_for = [&](const Model& model) {
      for (int64_t id = model.tail(); id < model.head; ++id) {
        if (found.is_live(id) == is_reported(*report, id)) return false;
      }
      return has_the_rows(model);
    };
    require_that(std::ranges::any_of(since_flush_, is_accounted_for),
                 "recovery() does not list just the dropped rows");
  } else {
    require_that(std::count(since_flush_.begin() + last_returned_, since_flush_.end(),
                            rows_alone(found)) > 0,
                 "a write is lost, but recovery() reports nothing");
  }
  require_that(std::ranges::count(attrs_, found.attrs) > 0, "an attribute is lost");

  // Each row's stamp reaches the disk by itself. A store that needs no recovery has lost none.
  for (int64_t id = found.tail(); id < found.head; ++id) {
    const auto agrees = [&](const Model& model) {
      return model.is_live(id) && model.hidden.contains(id) == found.hidden.contains(id);
    };
    require_that(std::ranges::any_of(store.recovery() ? hidings_ : possible_now_, agrees),
                 fmt::format("row {} is wrongly hidden or shown", id));
  }
  return found;
}

void require_writing_works(Workspace& space) {
  space.run({op::add(1), op::close()});
  const core::Store reader = core::Store::open(space.store_path);
  require_same(observe(reader), space.models.store, "after recovery and a write, the store");
  require(!reader.recovery(), "a closed store needs recovery");
  require_verified(reader.verify());
}

}  // namespace tdstore::testing
