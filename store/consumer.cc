// core::Consumer: the waiting, and the member that it has in its store's present session.
#include "tdstore/core/consumer.h"

#include "store/arguments.h"
#include "store/delivery/member.h"
#include "store/handle.h"
#include "store/os/turn.h"
#include "store/per_process.h"

namespace tdstore::core {

class Consumer::Impl {
 public:
  Impl(const Store& store, std::string given_name, int64_t size, ConsumerOptions given_options)
      : handle(store.handle_),
        path(store.path()),
        warnings(store.handle_->options.warnings),
        name(std::move(given_name)),
        batch_size(size),
        options(std::move(given_options)) {
    format::check_consumer_name(name);
    if (size < 1) fail<ArgumentError>("the batch size must be at least 1, but is {}", size);
    if (options.lease && !(options.lease->count() > 0))
      fail<ArgumentError>("lease must be above zero, or none, but is {}", options.lease->count());
    with_member([](Session& /*session*/, Member& /*member*/) {});
  }

  template <class Work>
  auto with_member(Session& session, const Work& work) {
    Local& mine = local_.get();
    if (is_closed_) fail<ClosedError>("this consumer {} is closed; make a new one", quote(name));
    // A session is replaced only while no call uses it, so the member then stays for this call.
    if (mine.session_serial != session.serial()) {
      const std::lock_guard lock(mine.turn);
      if (mine.session_serial != session.serial()) join(session, mine);
    }
    return work(session, *mine.member);
  }
  template <class Work>
  auto with_member(const Work& work) -> std::invoke_result_t<Work, Session&, Member&> {
    return with_member(*Handle::Use(*open_handle()), work);
  }

  // The session is given up between tries, so that a wait does not hold up close() or resize().
  std::optional<Taken> take(const TakeOptions& given) {
    const os::Deadline deadline(given.timeout);
    Member::Request request{.acks_earlier = options.auto_ack && given.ahead_until == nullptr,
                            .has_timeout = given.timeout.has_value(),
                            .is_ahead = given.ahead_until != nullptr};
    for (int tries = 1; given.ahead_until == nullptr || !*given.ahead_until; ++tries) {
      const std::shared_ptr<Handle> open = open_handle();
      const Handle::Use session(*open);
      // Inside lock(), nothing could come.
      request.is_last_try = deadline.passed() || session->ring().is_locked_by_this_thread();
      Member::Attempt attempt = with_member(*session, [&](Session& /*session*/, Member& member) {
        Member::Attempt made = member.try_take(request, given.allocator);
        if (made.signals && request.is_last_try) {
          fail<EmptyError>("the consumer {} of {} got nothing {}: {}", quote(name),
                           session->home().name(),
                           deadline.passed() ? fmt::format("within {:g} s", given.timeout->count())
                                             : "and cannot wait inside lock()",
                           member.describe_wait());
        }
        return made;
      });
      if (attempt.taken || attempt.is_end) return std::move(attempt.taken);
      request.acks_earlier = false;
      if (attempt.signals) {
        session->ring().sleep(Signal::rows, *attempt.signals, deadline.next_slice());
      } else if (tries % kQuickTries == 0) {
        os::Deadline({}).pause();  // so that a long scan lets writers and Ctrl-C in
        os::check_interrupt();
      }
    }
    return std::nullopt;
  }

  void close() {
    if (is_closed_.exchange(true)) return;
    Local& mine = local_.get();
    const std::shared_ptr<Handle> open = handle.lock();
    // A member ends with its session, and a forked child that has made no call has none.
    if (!open || open->closed() || mine.session_serial == 0) return;
    const Handle::Use session(*open);
    if (mine.session_serial == session->serial()) mine.member->leave();
  }

  const std::weak_ptr<Handle> handle;
  const Path path;
  const std::shared_ptr<Warnings> warnings;
  const std::string name;
  const int64_t batch_size;
  const ConsumerOptions options;

 private:
  static constexpr int kQuickTries = 8;

  struct Local {
    os::Turn turn;
    std::atomic<uint64_t> session_serial{0};
    std::optional<Member> member;
  };

  std::shared_ptr<Handle> open_handle() const {
    std::shared_ptr<Handle> open = handle.lock();
    if (!open) fail_closed(path);
    return open;
  }

  void join(Session& session, Local& mine) const {
    session.home().check_writable();
    if (batch_size > session.ring().slots()) {
      fail<ArgumentError>(
          "a batch of {} can never fit in {}, whose capacity is {}; take fewer at once", batch_size,
          session.home().name(), session.ring().slots());
    }
    mine.session_serial = 0;
    mine.member.emplace(session, name, batch_size, options);
    mine.session_serial = session.serial();
  }

  PerProcess<Local> local_;
  std::atomic<bool> is_closed_{false};
};

Consumer::Consumer(const Store& store, const std::string& name, int64_t batch_size,
                   const ConsumerOptions& options)
    : impl_(std::make_unique<Impl>(store, name, batch_size, options)) {}

Consumer::Consumer(Consumer&&) noexcept = default;

Consumer& Consumer::operator=(Consumer&& other) noexcept {
  const Consumer closing(std::move(*this));
  impl_ = std::move(other.impl_);
  return *this;
}

Consumer::~Consumer() {
  try {
    if (impl_) close();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): others find its rows later
  }
}

std::optional<Taken> Consumer::take(const TakeOptions& options) {
  check_timeout(options.timeout, "timeout");
  return impl_->take(options);
}

int64_t Consumer::ack(Ids ids) {
  return impl_->with_member(
      [&](Session& /*session*/, Member& member) { return member.acknowledge(ids); });
}

int64_t Consumer::release(Ids ids) {
  return impl_->with_member(
      [&](Session& /*session*/, Member& member) { return member.release(ids); });
}

void Consumer::hand_over(std::span<const int64_t> ids) {
  impl_->with_member([&](Session& /*session*/, Member& member) { member.hand_over(ids); });
}

void Consumer::put_back(std::span<const int64_t> ids) {
  try {
    impl_->with_member([&](Session& /*session*/, Member& member) { member.put_back(ids); });
  } catch (const ClosedError&) {  // NOLINT(bugprone-empty-catch): closing has released them
  }
}

void Consumer::close() { impl_->close(); }

int64_t Consumer::skipped() const {
  return impl_->with_member([](Session& /*session*/, Member& member) { return member.skipped(); });
}

const ConsumerOptions& Consumer::options() const { return impl_->options; }

std::vector<std::string> Consumer::take_warnings() const { return impl_->warnings->take(); }

}  // namespace tdstore::core
