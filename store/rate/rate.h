// The part that keeps the balance of a rate limit.
#pragma once

#include "store/ring/part.h"
#include "store/ring/word_file.h"

namespace tdstore::core {

// Throws ArgumentError for a limit that makes no sense in a ring of this many slots.
void check_fits_capacity(const RateLimit& limit, int64_t capacity);

// Each side tests the balance before it charges it, and the two bounds do not cross, so one side
// can always go on. Thread-safe, except where a call names a mutex.
class Rate : public Part {
 public:
  explicit Rate(Ring& ring) : ring_(ring), file_(ring, format::kRateFile) {}

  bool is_declared() const { return ring_.has(format::Feature::rate_limit); }
  std::optional<RateLimit> limit() const {
    return is_declared() ? ring_.manifest()->rate_limit : std::nullopt;
  }
  // The balance starts as if the store had just got its first rows, up to `min_size` of them.
  void set_limit(const std::optional<RateLimit>& limit);
  void copy_from(Rate& source);  // into a store with the same ids

  // The caller of these holds the write mutex. The first two say what is in the way, if anything.
  std::optional<std::string> obstacle_to_append();
  std::optional<std::string> obstacle_to_sample();
  void charge(int64_t rows_sampled);  // which may be negative, to take some back
  double excess(const RateLimit& limit, const Window& window);
  // Writers are not limited while a sampler finds nothing to draw.
  void note_empty_draw(bool is_empty);
  bool is_draw_empty() const { return shared().is_draw_empty.get() != 0; }
  // Samplers are not limited while a writer waits for a consumer. It says so in each slice of its
  // wait, since it may be killed.
  void note_writer_waiting(bool is_waiting);

  void check_file();
  bool has_changes(const Commit& /*last*/) const { return shared().changes.are_unflushed(); }
  void begin_flush() { changes_before_flush_ = shared().changes.now(); }
  void sync(const Window& window);
  void end_flush(const Window& /*window*/) { shared().changes.mark_flushed(changes_before_flush_); }
  void repair(const Window& window);
  void mend_failed_sync(const std::function<void(const os::File&)>& rewrite);

 private:
  // The bytes on disk. See spec/store.md.
  struct Counts {
    Word first_id;  // of the rows that count as appended
    Word sampled;
  };
  struct Shared {
    static constexpr Block kBlock = Block::rate;
    ChangeCount changes;
    Word is_draw_empty;
    Word writer_waited_ms;  // on the monotonic clock, or zero
  };

  Shared& shared() const { return ring_.words_to_change<Shared>(); }
  static void start_counts(WordFile& file, const RateLimit& limit, const Window& window);
  bool is_writer_waiting() const;

  Ring& ring_;
  WordFile file_;
  int64_t changes_before_flush_ = 0;  // guarded by the flush mutex
};

}  // namespace tdstore::core
