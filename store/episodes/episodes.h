// The part that links each row to the one before it in its episode, and lists the episodes.
#pragma once

#include <vector>

#include "store/episodes/catalogue.h"
#include "store/episodes/foreign_links.h"
#include "store/os/turn.h"
#include "store/ring/part.h"

namespace tdstore::core {

class Renumbering;

// Thread-safe, except where a call names a mutex. To follow links, make a Trail.
class Episodes : public Part {
 public:
  class Append;
  class CatalogueTurn;

  explicit Episodes(Ring& ring) : ring_(ring) {}

  // Every row has a link, but links count as episodes only if some key or call marks the ends.
  bool exist();
  // Throws SchemaError, which says how to give the store episodes.
  void require();
  // True if a writer is attached, and episodes have labels but nothing yet that ends them.
  bool end_only_with_their_writers();
  // The store must have a schema.
  const EpisodeRule& rule() {
    return has_rule_.load(std::memory_order_acquire) ? *rule_ : make_rule();
  }

  // Changes after end() has marked the last rows of some episodes.
  int64_t ends_marked() { return ring_.words<Shared>().ends_marked.get(); }

  std::vector<Episode> list();
  // The first few of the episodes whose ids are in `ids`, or the last few in reverse order. It
  // takes their ids out of `ids`, and gives none only when none is left. It needs little memory,
  // however many episodes there are.
  std::vector<Episode> take_page(IdRange& ids, bool from_the_end);
  // An episode's live rows, in order. Throws EvictedError or OutOfRangeError.
  std::vector<int64_t> rows_of(int64_t id);
  // The same for one that has been listed, up to its last row then. It needs no catalogue.
  std::vector<int64_t> rows_of(const Episode& episode);

  // Ends the stream's open episodes at their last rows.
  void end(int64_t stream);
  // Ends the open episodes of every handle. The caller holds the write mutex.
  void end_all();
  // See Streams::assume_earlier_rows.
  void assume_earlier_rows() { streams_.assume_earlier_rows(); }
  // These let a handle continue its open episodes after its store has been rebuilt. No other call
  // may be running.
  Streams give_up_streams() {
    forget_ended_streams();
    return std::exchange(streams_, {});
  }
  void continue_streams(Streams streams);

  void start_from(const Commit& commit);
  bool has_changes(const Commit& last) const;
  void begin_flush();
  void record(Commit& next) const;
  void end_flush(const Window& window);
  void repair(const Window& window);
  // Carries over to a new store what its rows do not bring with them.
  void copy_from(const Episodes& source);
  // `links` are copies of those of the rows `ids`, and `is_lost` flags those that failed their
  // checksums. This makes the copies fit for a new store, and returns the ids of the rows that the
  // successor of their previous row does not point to.
  std::vector<int64_t> check(const Reading& reading, IdRange ids, std::span<Link> links,
                             const std::function<bool(int64_t id)>& is_lost);

 private:
  friend class Renumbering;
  friend class Trail;

  // ring/first_layout.cc fills these by position, so a new word goes last.
  struct Shared {
    static constexpr Block kBlock = Block::episodes;
    Word is_explicit;      // add_episode() or end_episode() has been called
    Word ends_marked;      // counts the calls of end_episode()
    Word writers_seen;     // counts on from a random number, to give each handle its own
    Word catalogued_head;  // when a flush last wrote the catalogue file
    Word ends_flushed;
    Word all_ended_below;  // the head at the last end_all()
  };
  enum class CatalogueUse : uint8_t { if_small, too_large, needed };

  Shared& shared() const { return ring_.words_to_change<Shared>(); }
  const EpisodeRule& make_rule();
  const ForeignLinks& foreign_links();
  template <class Records>
  std::vector<Episode> describe(const Reading& reading, Records&& records);
  void refresh_catalogue_file(const Window& window);
  uint32_t new_writer_number();  // the caller holds the write mutex
  void lock_writer_number(os::LockFile& locks, uint32_t number) const;
  void take_writer_number(uint32_t number);
  bool is_writer_gone(uint32_t writer) const;
  void forget_ended_streams() {
    const int64_t ended_below = ring_.words<Shared>().all_ended_below.get();
    if (std::exchange(ended_below_seen_, ended_below) != ended_below)
      streams_.forget_before(ended_below);
  }

  Ring& ring_;
  Streams streams_;                         // guarded by the write mutex
  int64_t ended_below_seen_ = 0;            // likewise
  std::atomic<int64_t> writer_number_{-1};  // the streams', for readers

  int64_t ends_before_flush_ = 0;  // guarded by the flush mutex

  std::mutex rule_mutex_;
  std::optional<EpisodeRule> rule_;
  std::atomic<bool> has_rule_{false};

  os::Turn catalogue_turn_;
  std::unique_ptr<Catalogue> catalogue_;
  CatalogueUse catalogue_use_ = CatalogueUse::if_small;

  os::Turn foreign_turn_;
  ForeignLinks foreign_links_;
  std::atomic<bool> has_foreign_links_{false};
};

class Episodes::Append : public PartOfAppend {
 public:
  // Rows that are copied from another store have no use for a placement. They bring their `links`,
  // or a `renumbering` if they get new ids.
  Append(Episodes& episodes, const Placement& placement, const Link* links,
         Renumbering* renumbering)
      : episodes_(episodes),
        placement_(placement),
        links_(renumbering == nullptr ? links : nullptr),
        renumbering_(renumbering) {}

  void reserve(NewRows& added);
  void write(const NewRows& added);
  void tidy(const NewRows& added) { episodes_.streams_.forget_evicted(added.window.tail); }
  void take_back() {
    if (has_linked_) episodes_.streams_.unlink();
  }

 private:
  Episodes& episodes_;
  const Placement& placement_;
  const Link* links_;
  Renumbering* renumbering_;
  bool has_linked_ = false;
};

// Keeps other threads away from the handle's catalogue for as long as it lives.
class Episodes::CatalogueTurn {
 public:
  explicit CatalogueTurn(Episodes& episodes)
      : episodes_(episodes), lock_(episodes.catalogue_turn_) {}

  // The catalogue, brought up to the trail's window, which must have been noted during this turn.
  // Only `with_ends` does it look for episodes that end_episode() or a writer's going has ended.
  Catalogue& catalogue(Trail& trail, bool with_ends) const;
  // The same with ends, or null if it would take much memory that the handle does not spend anyway.
  const Catalogue* catalogue_if_small(Trail& trail) const;

 private:
  Catalogue* advance(Trail& trail, bool with_ends, int64_t max_bytes) const;

  Episodes& episodes_;
  std::lock_guard<os::Turn> lock_;
};

}  // namespace tdstore::core
