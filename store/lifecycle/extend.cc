#include "store/lifecycle/extend.h"

#include <algorithm>
#include <set>

#include "format/shape.h"
#include "store/episodes/renumbering.h"
#include "store/lifecycle/carrier.h"
#include "store/lifecycle/create.h"
#include "store/lifecycle/scan.h"
#include "store/rows/driver.h"
#include "store/rows/read.h"
#include "store/schema/key_edits.h"
#include "store/subsets/row_test.h"

namespace tdstore::core {
namespace {

// Reading this much past rows that are not wanted costs about as much as starting another chunk.
constexpr int64_t kMostSkippedBytes = int64_t{32} << 10;

// Sharing is left out, since it changes where pieces lie and not what they hold.
bool are_stored_alike(Entry one, const Entry& other) {
  one.name = other.name;
  one.parent = other.parent;
  one.dedup = other.dedup;
  one.is_scratch = other.is_scratch;
  if (one.jpeg && other.jpeg) {  // a file is sound at any quality
    one.jpeg->quality = other.jpeg->quality;
    one.frames = other.frames;
  }
  return one == other;
}

// The target's names for those of the source's keys that it is to get.
KeyMap keys_to_take(Session& target, Session& source, const ExtendFromOptions& options) {
  Table& table = source.table_or_fail();
  table.select(options.keys);  // throws for a key that is missing
  Table all = table_without_data(*table.with_late_keys()->schema);
  const KeyMap renamed = renaming(all.whole(), options.rename, source.home().path);
  return [&target, &options, renamed](const Key& key) -> std::optional<Key> {
    const auto is_related = [&](const Key& wanted) {
      return wanted.contains(key) || key.contains(wanted);
    };
    if (!options.keys.empty() && std::ranges::none_of(options.keys, is_related))
      return std::nullopt;
    const std::optional<Key> name = renamed(key);
    return name && !is_excluded(*name, target.home().manifest) ? name : std::nullopt;
  };
}

// Turns the source's rows into the target's. A key that both store alike passes as it is. Any other
// is decoded, and goes through the rules of an ordinary write.
class Translation {
 public:
  // Throws SchemaError unless both have the same keys.
  Translation(Session& target, Session& source, const EditedSchema& taken)
      : target_(target),
        source_(source),
        ours_(target.table()->whole()),
        theirs_(source.table()->whole()) {
    std::map<Key, size_t> offered;
    for (size_t i = 1, leaf = 0; i < taken.schema.size(); ++i) {
      if (!taken.schema[i].is_group) offered[key_of(taken.schema, i)] = taken.origins[leaf++];
    }
    for (const Selection::Leaf& leaf : ours_.leaves) {
      const Key key = key_of(*ours_.schema, leaf.entry);
      const auto found = offered.extract(key);
      if (!found) {
        fail<SchemaError>(
            "{} has no {}, which every row of {} needs; give one of its keys that name with "
            "rename=, or add_key() it there",
            source.home().name(), quote_key(key), target.home().name());
      }
      const Selection::Leaf& origin = theirs_.leaves[origins_.emplace_back(found.mapped())];
      is_alike_.push_back(
          are_stored_alike((*theirs_.schema)[origin.entry], (*ours_.schema)[leaf.entry]));
      if (!is_alike_.back() && origin.coding != nullptr)
        to_decode_.push_back(key_of(*theirs_.schema, origin.entry));
    }
    if (!offered.empty()) {
      fail<SchemaError>(
          "{} of {} is not in {}; add it there with add_key(), or give it the name of a key with "
          "rename=",
          quote_key(offered.begin()->first), source.home().name(), target.home().name());
    }
  }

  // `given` has the source's rows `ids`, and the result borrows from it. Throws EvictedError if a
  // row has gone before it could be decoded.
  Rows translate(const Rows& given, std::span<const int64_t> ids) {
    Rows rows{.count = given.count};
    if (std::ranges::count(is_alike_, false) > 0) rows = convert(given, ids);
    rows.columns.resize(origins_.size());
    rows.sizes.resize(origins_.size());
    rows.stored.resize(origins_.size());
    for (size_t leaf = 0; leaf < origins_.size(); ++leaf) {
      if (!is_alike_[leaf]) continue;
      rows.columns[leaf] = given.columns[origins_[leaf]];
      rows.sizes[leaf] = given.sizes[origins_[leaf]];
      rows.stored[leaf] = given.stored[origins_[leaf]];
    }
    return rows;
  }

 private:
  // Gives the columns of the keys that are not stored alike.
  Rows convert(const Rows& given, std::span<const int64_t> ids) {
    Batch decoded;
    std::map<int32_t, int32_t> position_of_entry;
    if (!to_decode_.empty()) {
      decoded = get(source_, ids, to_decode_);
      for (const Selection::Leaf& leaf : source_.table()->select(to_decode_)->leaves)
        position_of_entry[leaf.entry] = leaf.position;
    }
    const Schema& schema = *ours_.schema;
    std::vector<Field> fields;
    std::vector<int32_t> field_of_entry(schema.size());
    std::vector<Shape> shapes(schema.size());
    for (size_t i = 0; i < schema.size(); ++i) {
      const int32_t leaf = ours_.leaf_of_entry[i];
      if (leaf >= 0 && is_alike_[leaf]) continue;
      field_of_entry[i] = static_cast<int32_t>(fields.size());
      Field& field = fields.emplace_back(
          Field{schema[i].name, field_of_entry[schema[i].parent], Field::Kind::plain_group});
      if (leaf < 0) continue;
      const int32_t origin = theirs_.leaves[origins_[leaf]].entry;
      const Entry& entry = (*theirs_.schema)[origin];
      field.kind = Field::Kind::tensor;
      field.dtype = entry.dtype;
      field.shape = shapes[i] = format::with_rows(given.count, entry.shape);
      field.data = entry.is_encoded() ? decoded.columns[position_of_entry[origin]].get()
                                      : given.columns[origins_[leaf]];
      if (!entry.is_variable()) continue;
      field.kind = entry.kind == Entry::Kind::ragged ? Field::Kind::ragged : Field::Kind::values;
      field.sizes = reinterpret_cast<int64_t*>(decoded.sizes[position_of_entry[origin]].get());
      field.rank = entry.rank;
    }
    Rows rows = match(fields, Form::batch, Coverage::some_keys, ours_, target_.home().manifest);
    rows.casts.insert(rows.casts.end(), decoded.columns.begin(), decoded.columns.end());
    for (const std::string& warning : rows.warnings) {
      if (warned_of_.insert(warning).second) target_.home().warn(warning);
    }
    return rows;
  }

  Session& target_;
  Session& source_;
  const WholeTable& ours_;
  const WholeTable& theirs_;
  // For each of the target's leaves: the source's leaf, and whether the two are stored alike.
  std::vector<size_t> origins_;
  std::vector<bool> is_alike_;
  Keys to_decode_;
  std::set<std::string> warned_of_;
};

// Copies one chunk after another.
class Extension {
 public:
  Extension(Session& target, Session& source, const EditedSchema& taken, const KeyMap& new_name,
            std::span<const Condition> where)
      : target_(target),
        source_(source),
        translation_(target, source, taken),
        scanner_(source, Scanner::Pieces::copy),
        fills_(target, source, new_name) {
    if (!where.empty()) where_.emplace(source, where);
  }

  int64_t rows_left_out() const { return rows_left_out_; }

  // Of the rows id_at(first), id_at(first + 1) and so on up to `stop`, those that make one chunk.
  template <class IdAt>
  std::vector<int64_t> next_ids(const IdAt& id_at, int64_t first, int64_t stop) const {
    const int64_t longest_step = 1 + kMostSkippedBytes / (source_.table()->whole().row_bytes + 64);
    const int64_t end = id_at(first) + scanner_.chunk_rows();
    stop = std::min(stop, first + target_.ring().slots());
    std::vector<int64_t> ids{id_at(first)};
    for (int64_t i = first + 1; i < stop && id_at(i) < std::min(end, ids.back() + longest_step + 1);
         ++i)
      ids.push_back(id_at(i));
    const int64_t bound = scanner_.end_of_chunk({ids.front(), ids.back() + 1});
    ids.erase(std::ranges::lower_bound(ids, bound), ids.end());
    return ids;
  }

  // Returns the new ids, which are fewer if the source has evicted some of the rows.
  IdRange copy(std::vector<int64_t> chosen) {
    const Chunk chunk = read(chosen);
    rows_left_out_ += static_cast<int64_t>(std::erase_if(
        chosen, [&](int64_t id) { return std::ranges::binary_search(chunk.hidden, id); }));
    std::span<const int64_t> ids = chosen;
    for (int64_t live = chunk.first_live;; live = source_.window().tail) {
      ids = {std::ranges::lower_bound(ids, live), ids.end()};
      if (ids.empty()) return {};
      if (chunk.has_damage_among(ids)) scanner_.refuse_damage(chunk);
      const Rows given = chunk.rows_of(source_.table()->whole(), ids);
      try {
        return append(translation_.translate(given, ids), chunk, ids);
      } catch (const EvictedError&) {  // NOLINT(bugprone-empty-catch): the newer rows may be left
      }
    }
  }

 private:
  // An update may have come since the rows were chosen. So they are tested again, as the reading
  // that copies them sees them, and the ids of those that fail are erased.
  Chunk read(std::vector<int64_t>& ids) {
    const IdRange range{ids.front(), ids.back() + 1};
    if (!where_) return scanner_.read(range);
    return retry(source_,
                 [&](const Reading& reading, const Retries& /*retries*/) -> std::optional<Chunk> {
                   std::vector<int64_t> kept(std::ranges::lower_bound(ids, reading.window().tail),
                                             ids.end());
                   const int64_t live = std::ssize(kept);
                   if (!where_->keep_passing(reading, kept)) return std::nullopt;
                   try {
                     Chunk chunk = scanner_.read(range, &reading);
                     rows_left_out_ += live - std::ssize(kept);
                     ids = std::move(kept);
                     return chunk;
                   } catch (const BusyError&) {  // the old bytes of an update are gone
                     return std::nullopt;
                   }
                 });
  }

  IdRange append(const Rows& rows, const Chunk& chunk, std::span<const int64_t> ids) {
    // Only now, so that keys which do not fit leave no trace in the target.
    if (!renumbering_) renumbering_.emplace(target_.episodes(), source_.episodes());
    const Marks all = chunk.marks_of(chunk.ids);
    const Reading reading(source_.ring());
    std::optional<Trail> foreign;
    if (all.links == nullptr) foreign.emplace(source_.episodes(), reading);
    std::vector<float> priorities;
    priorities.reserve(ids.size());
    for (const int64_t id : ids) {
      renumbering_->add(id, foreign ? foreign->link(id) : all.links[id - chunk.ids.start]);
      priorities.push_back(all.priorities[id - chunk.ids.start]);
    }
    if (!chunk.late.empty()) fills_.add_tables();
    const std::function<void(IdRange)> fill = [&](IdRange added) {
      fills_.carry(chunk, ids, added.start);
    };
    return target_.append(rows,
                          {.renumbering = &*renumbering_, .priorities = priorities, .then = &fill});
  }

  Session& target_;
  Session& source_;
  Translation translation_;
  const Scanner scanner_;
  FillCarrier fills_;
  std::optional<StoredConditions> where_;
  int64_t rows_left_out_ = 0;
  std::optional<Renumbering> renumbering_;
};

}  // namespace

// Extending from another store:
//  1. Note which rows to take. A target without a schema takes the source's.
//  2. Take a writer number for this copy alone, and hold its kernel lock.
//  3. Read a chunk without a lock, and check it against its checksums. Leave out the rows that the
//     source has evicted since step 1, those that it hides, and those of a subset that no longer
//     meet its conditions.
//  4. Append the chunk. Under the write mutex, each row is linked to the copy of its previous step,
//     or starts an episode if that step was not copied. Fill their late keys before
//     letting go of the mutex, so that no other fill wins. A kill may leave them unfilled. Go on
//     from step 3.
//  5. Drop the lock, which ends the episodes that are still open. A kill does the same.
IdRange extend_from(Session& target, Session& source, std::optional<std::span<const int64_t>> ids,
                    std::span<const Condition> where, const ExtendFromOptions& options) {
  target.home().check_writable();
  os::before_long_work();
  const Window window = source.window();
  if (ids && !ids->empty()) {
    if (std::ranges::adjacent_find(*ids, std::greater_equal()) != ids->end())
      fail<ArgumentError>("the ids of the rows to copy must ascend, with no repeats");
    for (const int64_t id : {ids->front(), ids->back()}) {
      if (id < 0 || id >= window.head) fail_unknown_id(window, id);
    }
  }
  IdRange added{target.window().head, target.window().head};
  if (source.table() == nullptr) return added;
  const KeyMap new_name = keys_to_take(target, source, options);
  const EditedSchema taken = edit_schema(*source.table()->schema(), new_name);
  if (target.table() == nullptr)
    fix_schema(target, adopt_schema(taken.schema, target.home().manifest));

  Extension extension(target, source, taken, new_name, where);
  const int64_t count = ids ? std::ssize(*ids) : window.size();
  const auto id_at = [&](int64_t i) { return ids ? (*ids)[i] : window.tail + i; };
  int64_t copied = 0;
  for (int64_t done = 0; done < count;) {
    std::vector<int64_t> some = extension.next_ids(id_at, done, count);
    done += std::ssize(some);
    if (const IdRange written = extension.copy(std::move(some)); written.size() > 0) {
      added = {copied == 0 ? written.start : added.start, written.stop};
      copied += written.size();
    }
    if (options.progress) options.progress(done, count);
  }
  if (const int64_t evicted = count - copied - extension.rows_left_out(); evicted > 0) {
    target.home().warn(
        fmt::format("{} evicted {} of its {} rows before they were copied; to keep them all, stop "
                    "its writers or extend from a snapshot()",
                    source.home().name(), evicted, count));
  }
  return added;
}

}  // namespace tdstore::core
