// Carrying over to another store what its rows' own keys do not bring with them.
#pragma once

#include "store/lifecycle/scan.h"
#include "store/schema/key_edits.h"
#include "store/subsets/id_set.h"

namespace tdstore::core {

// Gives a target the source's late keys, and then the fills of the rows that it gets.
class FillCarrier {
 public:
  // `new_name` may rename the late keys, and leave some out.
  FillCarrier(Session& target, Session& source, KeyMap new_name);

  // The chunk's rows `ids` have been appended to the target, and got the ids from `first_new` on.
  // add_tables() must have been called since the chunk was read.
  void carry(const Chunk& chunk, std::span<const int64_t> ids, int64_t first_new);
  // Adds the tables that the source has got since the last call.
  void add_tables();

 private:
  Session& target_;
  Session& source_;
  const KeyMap new_name_;
  std::vector<std::optional<EditedSchema>> tables_;  // none where every key is left out
};

// For a snapshot, a resize and a salvage, whose target is new and out of sight. It carries hidden
// rows, fills, the names of consumers with their acknowledgements, the rate limit and the finish.
class Carrier {
 public:
  // It notes the acknowledgements now, so that every fill which came before one is seen later.
  Carrier(Session& target, Session& source, bool with_late_keys = true);

  IdRange append(const Chunk& chunk, IdRange ids, const Marks& marks);
  void finish(bool keeps_ids);  // after the last rows

 private:
  struct Name {
    std::shared_ptr<Ledger> source;
    IdSet acknowledged{};
    bool is_readable = true;
  };

  static Name note_name(Session& source, const std::shared_ptr<Ledger>& ledger);
  void carry_acknowledgements(const Chunk& chunk, IdRange ids, int64_t first_new);

  Session& target_;
  Session& source_;
  FillCarrier fills_;
  std::shared_ptr<const format::Manifest> manifest_;
  std::vector<Name> names_;
};

}  // namespace tdstore::core
