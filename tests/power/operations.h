// Random operations on a store, each with its effect on the model.
#pragma once

#include <functional>
#include <string>

#include "tests/power/chance.h"
#include "tests/power/model.h"

namespace tdstore::testing {

struct Operation {
  std::string name;
  int64_t calls;  // roughly, so that faults can land anywhere in it
  std::function<void(core::Store&)> run;
  Effect effect{};
  bool replaces_folder = false;
  bool is_snapshot = false;
};

// Without background flushes, which a seed could not reproduce.
core::Store open_store(const Path& path, Mode mode, std::optional<int64_t> capacity = {},
                       const Encodings& encodings = {});

void require_verified(const core::Store& store);

class Operations {
 public:
  Operations(Random chance, Path snapshot_path);

  std::optional<int64_t> draw_capacity();
  Encodings encodings() const;
  Operation draw(const State& now);
  Operation append(const State& now);
  Operation update(const State& now);  // there must be a row
  // Requires that a write is accepted, and is there after the store has been closed.
  void require_writing_works(core::Store store) const;

 private:
  Operation clear(const State& now);
  Operation resize(const State& now);
  Operation set_attr();

  Random chance_;
  Path snapshot_path_;
  int64_t wide_bytes_;
  int64_t next_value_ = 1000;  // no two writes share one
};

}  // namespace tdstore::testing
