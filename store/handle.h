// What a Store holds: a session, made safe against close, reshaping and fork.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "store/rows/session.h"
#include "store/samplers/pace.h"
#include "store/subsets/members.h"

namespace tdstore::core {

// A forked child never touches its parent's session, whose mutexes another thread may have held at
// the fork. It leaks that one, and attaches anew at its first call.
class Handle {
  struct Attachment;

 public:
  // Keeps the session alive and in place for one call.
  class Use {
   public:
    explicit Use(Handle& handle);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();

    Session& operator*() const { return *session_; }
    Session* operator->() const { return session_; }
    // Lends the handle's own list of the rows that are not hidden, and are filled in the late
    // tables `needs`. Threads take turns.
    Batch with_visible_rows(const std::vector<int32_t>& needs,
                            const std::function<Batch(Members&)>& read) const;

   private:
    friend class Handle;
    Handle& handle_;
    Attachment& attachment_;
    Session* session_ = nullptr;
    const Use* outer_;  // a signal handler or a progress callback may call the store again
  };

  Handle(std::unique_ptr<Session> session, bool removes_on_close);
  Handle(const Handle&) = delete;
  Handle& operator=(const Handle&) = delete;
  ~Handle();

  // Calls `draw(use)`, which gives a Pace::Drawn, once the rate limit allows it. It gives nothing
  // if `is_stopped` is set before that.
  template <class Draw>
  std::optional<Batch> draw_in_turn(std::optional<Seconds> timeout, int64_t items, const Draw& draw,
                                    const std::atomic<bool>* is_stopped = nullptr) {
    std::optional<Pace> pace;
    while (is_stopped == nullptr || !*is_stopped) {
      const Use session(*this);
      if (!is_paced(*session)) return draw(session).batch;
      if (!pace) pace.emplace(timeout, items);
      if (auto drawn = pace->try_draw(*session, [&] { return draw(session); }))
        return std::move(drawn->batch);
    }
    return std::nullopt;
  }

  // Holds other threads back while `rebuild` replaces the store, and attaches to the result.
  void replace_session(const std::function<void(Session&)>& rebuild);
  void close();
  bool closed() const;

  const Path path;
  const AttachOptions options;

 private:
  Attachment& attachment();
  std::unique_ptr<Session> attach_again() const;
  static int uses_on_this_thread(const Attachment& attachment);
  void leave(Attachment& attachment) noexcept;
  void finish(Attachment& attachment);

  const bool is_foreign_;
  std::atomic<Attachment*> attachment_;
};

}  // namespace tdstore::core
