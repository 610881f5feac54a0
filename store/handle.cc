#include "store/handle.h"

#include "store/lifecycle/attach.h"
#include "store/lifecycle/foreign.h"

namespace tdstore::core {

struct Handle::Attachment {
  std::atomic<Session*> session{nullptr};
  bool removes_on_close = false;
  uint64_t fork_count = os::fork_count;
  std::atomic<int> users{0};
  std::atomic<int> waiting{0};  // for a rebuild to end
  std::atomic<const Use*> rebuilder{nullptr};
  std::atomic<bool> is_closed{false};
  std::atomic<bool> last_user_finishes{false};
  std::recursive_mutex finishing{};
  os::Turn visible_turn{};
  std::map<std::vector<int32_t>, Members> visible{};  // by the late tables that they need
  uint64_t visible_serial = 0;                        // of the session that `visible` belongs to
};

namespace {

thread_local const Handle::Use* innermost_use = nullptr;

}  // namespace

Handle::Use::Use(Handle& handle)
    : handle_(handle), attachment_(handle.attachment()), outer_(innermost_use) {
  const auto stop_waiting = [](Attachment* attachment) { --attachment->waiting; };
  std::unique_ptr<Attachment, decltype(stop_waiting)> waiting;
  for (;;) {
    ++attachment_.users;
    // In this order, because a rebuild that fails closes the handle before it ends.
    const bool is_paused = attachment_.rebuilder != nullptr;
    const bool is_closed = attachment_.is_closed;
    if (!is_paused && !is_closed) break;
    handle.leave(attachment_);
    if (is_closed) fail_closed(handle.path);
    if (uses_on_this_thread(attachment_) > 0)
      fail<BusyError>("{} is being rebuilt", quote(handle.path.native()));
    if (!waiting) {
      ++attachment_.waiting;
      waiting.reset(&attachment_);
    }
    for (const os::Deadline forever({}); attachment_.rebuilder != nullptr;) forever.pause();
  }
  session_ = attachment_.session;
  innermost_use = this;
}

Handle::Use::~Use() {
  innermost_use = outer_;
  handle_.leave(attachment_);
}

Batch Handle::Use::with_visible_rows(const std::vector<int32_t>& needs,
                                     const std::function<Batch(Members&)>& read) const {
  const std::lock_guard lock(attachment_.visible_turn);
  if (attachment_.visible_serial != session_->serial()) {
    attachment_.visible.clear();
    attachment_.visible_serial = session_->serial();
  }
  return read(attachment_.visible.try_emplace(needs, *session_, SubsetRule(), needs).first->second);
}

Handle::Handle(std::unique_ptr<Session> session, bool removes_on_close)
    : path(session->home().path),
      options(session->home().options),
      is_foreign_(session->home().is_foreign()),
      attachment_(new Attachment{session.release(), removes_on_close}) {}

Handle::~Handle() {
  try {
    close();
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): like a kill, this loses no row
  }
  Attachment* last = attachment_;
  if (last->fork_count == os::fork_count) delete last;
}

std::unique_ptr<Session> Handle::attach_again() const {
  AttachOptions fresh = options;
  fresh.seed.reset();
  return is_foreign_ ? attach_foreign(path, fresh) : attach(path, fresh);
}

Handle::Attachment& Handle::attachment() {
  Attachment* current = attachment_.load(std::memory_order_acquire);
  if (current->fork_count == os::fork_count.load(std::memory_order_relaxed) || current->is_closed)
    return *current;
  std::unique_ptr<Session> session = attach_again();
  auto fresh = std::make_unique<Attachment>(session.get());
  if (!attachment_.compare_exchange_strong(current, fresh.get()))
    return *current;        // another thread was first
  (void)session.release();  // NOLINT(bugprone-unused-return-value): `fresh` has it
  return *fresh.release();
}

int Handle::uses_on_this_thread(const Attachment& attachment) {
  int count = 0;
  for (const Use* use = innermost_use; use != nullptr; use = use->outer_)
    count += &use->attachment_ == &attachment ? 1 : 0;
  return count;
}

void Handle::leave(Attachment& attachment) noexcept {
  if (--attachment.users > 0 || !attachment.last_user_finishes) return;
  try {
    finish(attachment);
  } catch (const std::exception& error) {
    options.warnings->add(fmt::format("closing failed: {}", error.what()));
  }
}

void Handle::finish(Attachment& attachment) {
  if (attachment.fork_count != os::fork_count) return;
  os::before_long_work();
  const std::lock_guard no_return_before_the_flush(attachment.finishing);
  std::unique_ptr<Session> session(attachment.session.exchange(nullptr));
  if (!session) return;
  if (attachment.removes_on_close) {
    session.reset();
    os::Directory::open(path.parent_path()).remove(path.filename());
  } else if (options.writable) {
    detach(*session);
  }
}

bool Handle::closed() const { return attachment_.load()->is_closed; }

void Handle::close() {
  Attachment& current = *attachment_.load();
  current.is_closed = true;
  *options.leaving = Leaving::closing;
  if (current.fork_count != os::fork_count) return;
  // From inside a call, or if interrupted, waiting is not possible: the last call to end closes.
  const auto defer = [&] {
    ++current.users;
    current.last_user_finishes = true;
    leave(current);
  };
  if (uses_on_this_thread(current) > 0) {
    defer();
    return;
  }
  try {
    for (const os::Deadline forever({}); current.users > 0;) forever.pause();
  } catch (...) {
    defer();
    throw;
  }
  finish(current);
}

void Handle::replace_session(const std::function<void(Session&)>& rebuild) {
  const Use use(*this);
  Attachment& current = use.attachment_;
  // The calls that the last rebuild held back go first, or a series of rebuilds would starve them.
  for (const os::Deadline turn(Seconds(1));
       current.waiting > 0 && current.rebuilder == nullptr && turn.pause();) {
  }
  const Use* nobody = nullptr;
  if (uses_on_this_thread(current) > 1 ||
      !current.rebuilder.compare_exchange_strong(nobody, &use)) {
    fail<BusyError>(
        "cannot rebuild {} while another call on this handle is running; wait for it to return",
        quote(path.native()));
  }
  const auto resume = [](Attachment* paused) { paused->rebuilder = nullptr; };
  const std::unique_ptr<Attachment, decltype(resume)> paused(&current, resume);
  {
    const auto stay = [](std::atomic<Leaving>* leaving) {
      Leaving mine = Leaving::rebuilding;
      leaving->compare_exchange_strong(mine, Leaving::no);
    };
    Leaving before = Leaving::no;
    options.leaving->compare_exchange_strong(before, Leaving::rebuilding);
    const std::unique_ptr<std::atomic<Leaving>, decltype(stay)> leaving(options.leaving.get(),
                                                                        stay);
    for (const os::Deadline forever({}); current.users > 1;) forever.pause();
  }
  const bool was_in_place = !is_foreign_ && use->home().root.is_at(path);
  std::exception_ptr failure;
  try {
    rebuild(*use);
  } catch (...) {
    failure = std::current_exception();
  }
  // A failure can also come after the swap. Writing on to the old store would then lose rows.
  try {
    if (!failure || (was_in_place && !use->home().root.is_at(path))) {
      Streams streams = use->episodes().give_up_streams();
      delete current.session.exchange(nullptr);
      current.session = attach(path, options).release();
      current.session.load()->episodes().continue_streams(std::move(streams));
    }
  } catch (...) {
    current.is_closed = true;
    throw;
  }
  if (failure) std::rethrow_exception(failure);
}

}  // namespace tdstore::core
