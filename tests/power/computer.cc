#include "tests/power/computer.h"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>

#include "tdstore/error.h"
#include "tests/support/require.h"

// Only the simulated disk matters in this program, and waiting for the real one would take most of
// its time.
extern "C" int fsync(int /*descriptor*/) { return 0; }
extern "C" int fdatasync(int /*descriptor*/) { return 0; }

namespace tdstore::testing {
namespace {

using os::Call;

bool changes_directories(Call call) {
  return call == Call::create || call == Call::rename || call == Call::remove ||
         call == Call::make_directory;
}

// A step marks a write to a mapping.
bool can_change_something(Call call) {
  return changes_directories(call) || call == Call::write || call == Call::allocate ||
         call == Call::sync || call == Call::step;
}

std::string new_boot_id() {
  static int64_t boots = 0;
  return fmt::format("simulated boot {}", ++boots);
}

}  // namespace

Fate Fate::draw(Random& chance, int64_t calls, bool may_go_wrong, bool loses_power) {
  Fate fate;
  if (may_go_wrong && chance.one_in(3)) {
    fate.mishap = chance.one_in(2) ? Mishap::kill : Mishap::failure;
    fate.counts_only_publishing = chance.one_in(3);
    fate.mishap_at = chance.between(1, fate.counts_only_publishing ? 2 : calls);
  }
  if (loses_power) fate.power_lost_at = chance.between(1, calls + 1);
  return fate;
}

std::string Fate::describe() const {
  std::string text;
  if (mishap != Mishap::none)
    text += fmt::format(", {} at {} {}", mishap == Mishap::kill ? "kill" : "EIO",
                        counts_only_publishing ? "directory sync" : "call", mishap_at);
  if (power_lost_at != 0) text += fmt::format(", power loss at call {}", power_lost_at);
  return text;
}

Computer::Computer(const Path& folder, Random chance, IgnoredSyncs ignored)
    : folder_(folder),
      chance_(chance),
      ignored_(std::move(ignored)),
      boot_id_(new_boot_id()),
      disk_(folder) {
  os::faults = this;
}

Computer::~Computer() { os::faults = nullptr; }

int Computer::before(Call call, std::string_view subject, int descriptor) {
  if (is_cut_off_ || !has_power()) return EIO;
  if (!can_change_something(call)) return 0;
  Event event{call};
  if (struct stat status{}; call == Call::sync && ::fstat(descriptor, &status) == 0) {
    const bool is_directory = S_ISDIR(status.st_mode);
    event.synced_inode = status.st_ino;
    event.is_ignored = ignored_ && ignored_(subject, is_directory);
    event.is_publishing = is_directory && subject.find(".tdstore-tmp") == std::string_view::npos;
  }
  if (socket_to_parent_ < 0) return handle(event);
  // The disk is in the parent, which answers once it has looked, or else kills this process.
  char answer = 0;
  if (::write(socket_to_parent_, &event, sizeof(event)) < 0 ||
      ::read(socket_to_parent_, &answer, 1) != 1)
    ::_exit(1);
  return 0;
}

int Computer::handle(const Event& event) {
  disk_.look(std::exchange(directories_changed_, changes_directories(event.call)));
  if (++calls_ == fate_.power_lost_at) {
    lose_power();
    return EIO;
  }
  if (event.is_publishing || !fate_.counts_only_publishing) ++calls_towards_mishap_;
  const bool is_due =
      fate_.mishap != Fate::Mishap::none && calls_towards_mishap_ >= fate_.mishap_at;
  if (is_due && !has_failed_ && (fate_.mishap == Fate::Mishap::kill || event.call != Call::step)) {
    has_failed_ = true;
    has_failed_sync_ = event.call == Call::sync && fate_.mishap == Fate::Mishap::failure;
    return EIO;
  }
  if (event.is_ignored) {
    disk_.sync_size(event.synced_inode);
  } else if (event.call == Call::sync) {
    disk_.sync(event.synced_inode);
  }
  return 0;
}

void Computer::lose_power() {
  disk_.look(true);
  image_ = disk_.image_after_power_loss(chance_.split());
}

bool Computer::run_in_child(const std::function<void()>& job) {
  std::array<int, 2> sockets{};
  require(::socketpair(AF_UNIX, SOCK_SEQPACKET, 0, sockets.data()) == 0, "cannot make sockets");
  const pid_t child = ::fork();
  require(child >= 0, "cannot fork");
  if (child == 0) {
    ::close(sockets[0]);
    socket_to_parent_ = sockets[1];
    try {
      job();
    } catch (const std::exception& error) {
      if (!ignored_) fmt::print(stderr, "in a child: {}\n", error.what());
      ::_exit(1);
    }
    ::_exit(0);
  }
  ::close(sockets[1]);
  for (Event event{}; ::read(sockets[0], &event, sizeof(event)) > 0;) {
    if (handle(event) != 0 || ::write(sockets[0], "", 1) != 1) {
      ::kill(child, SIGKILL);
      break;
    }
  }
  int status = 0;
  ::waitpid(child, &status, 0);
  ::close(sockets[0]);
  require(status == 0 || (WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL),
          "a child failed by itself, with status {}", status);
  return status == 0;
}

bool Computer::run(const Fate& fate, const std::function<void()>& job) {
  fate_ = fate;
  calls_ = calls_towards_mishap_ = 0;
  has_failed_ = has_failed_sync_ = false;
  bool has_returned = false;
  if (fate.mishap == Fate::Mishap::kill) {
    has_returned = run_in_child(job);
  } else {
    try {
      job();
      has_returned = has_power();
    } catch (const IoError&) {
      if (has_power() && !has_failed_) throw;
    }
  }
  fate_ = {};
  if (fate.power_lost_at != 0 && has_power()) lose_power();
  return has_returned;
}

void Computer::run_cut_off(const std::function<void()>& job) {
  is_cut_off_ = true;
  job();
  is_cut_off_ = false;
}

void Computer::run_read_only(const std::function<void()>& job) {
  job();
  disk_.look(true);
  require(!disk_.has_unsynced_changes(), "reading changed a file");
}

void Computer::leave_image() {
  // Sometimes in new directories, like a disk that is mounted under another device number.
  if (chance_.one_in(4)) write_image({}, folder_);
  write_image(image_.value(), folder_);
}

}  // namespace tdstore::testing
