#include "store/ring/presence.h"

#include <map>

#include "format/checksum.h"
#include "store/os/process.h"
#include "store/os/waiting.h"

namespace tdstore::core {
namespace {

constexpr std::string_view kSignPrefix = "writer.";
constexpr Seconds kHeartbeat{1};
constexpr Seconds kLongestSilence{10};

// Two mounts on one machine have separate caches, and so count as two machines. Lustre gives
// every mount the same device number.
std::string sign_prefix_here(const Home& home) {
  const os::Status folder = home.folder.file().status();
  return fmt::format("{}{:016x}.", kSignPrefix,
                     format::checksum(home.machine.boot_id, folder.device ^ folder.mount << 48));
}

// The file is opened anew for each beat and each look. A network filesystem passes on a write when
// its file is closed, and looks for one when a file is opened.
void beat(const os::File& sign) {
  const uint64_t bytes = os::entropy();
  sign.write(0, &bytes, sizeof(bytes));
}

// Zero if the file is gone or has had no beat yet.
uint64_t last_beat(const Home& home, const std::string& name) {
  uint64_t bytes = 0;
  if (const os::File sign = home.folder.find_file(name)) sign.read(0, &bytes, sizeof(bytes));
  return bytes;
}

std::vector<std::string> list_signs(const Home& home, bool are_here) {
  const std::string here = sign_prefix_here(home);
  std::vector<std::string> names = home.folder.list();
  std::erase_if(names, [&](const std::string& name) {
    return !name.starts_with(kSignPrefix) || name.starts_with(here) != are_here;
  });
  return names;
}

// Returns once each of the files has gone or stood still for long enough.
void watch_signs(const Home& home, const std::vector<std::string>& names) {
  std::map<std::string, uint64_t> seen;
  for (const std::string& name : names) seen[name] = last_beat(home, name);
  for (const os::Deadline deadline(kLongestSilence); !seen.empty() && deadline.pause();) {
    std::erase_if(seen, [&](const auto& sign) {
      const uint64_t now = last_beat(home, sign.first);
      if (now != 0 && now != sign.second) home.fail_elsewhere("on another machine or mount");
      return !home.folder.status(sign.first);
    });
  }
}

}  // namespace

Presence::Presence(const Home& home, std::function<void()> on_loss)
    : home_(home), name_(fmt::format("{}{:016x}", sign_prefix_here(home), os::entropy())) {
  try {
    beat(home.folder.create_file(name_));
  } catch (const NoSpaceError&) {
    // The user must still be able to open the store, in order to clear it.
    home.folder.remove(name_);
    has_file_ = false;
    home.warn(
        fmt::format("the disk of {} is full, so this handle cannot tell other machines that it is "
                    "writing; free some space and open it again",
                    home.name()));
    return;
  }
  heartbeat_.start(kHeartbeat, [this, report_loss = std::move(on_loss)] {
    try {
      const os::File sign = home_.folder.find_file(name_, true);
      sign ? beat(sign) : report_loss();
    } catch (const IoError& error) {
      if (error.code == ESTALE) report_loss();
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next beat may get through
    }
  });
}

Presence::~Presence() {
  heartbeat_.stop();
  try {
    home_.folder.remove(name_);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it then counts as a dead writer's
  }
}

void Presence::take_over() const {
  const std::vector<std::string> names = list_signs(home_, false);
  watch_signs(home_, names);
  for (const std::string& name : names) home_.folder.remove(name);
}

void Presence::remove_dead_neighbours() const {
  for (const std::string& name : list_signs(home_, true)) {
    if (name != name_) home_.folder.remove(name);
  }
}

void Presence::check() const {
  if (!has_file_ || home_.folder.find_file(name_)) return;
  fail<BusyError>(
      "this handle may no longer write {}: either the store was deleted, or this process was "
      "stopped or cut off for over {:g} s and another machine took the store over; open it again",
      home_.name(), kLongestSilence.count());
}

// A reader cannot remove a dead writer's file, and would wait for it at every open. So it passes
// over a file whose last beat is older than clocks are likely to differ.
void refuse_writers_elsewhere(const Home& home) {
  constexpr int64_t kOldUs = 120'000'000;
  if (!home.is_on_network) return;
  std::vector<std::string> names = list_signs(home, false);
  std::erase_if(names, [&](const std::string& name) {
    const os::File sign = home.folder.find_file(name);
    return !sign || sign.status().modified_us < os::wall_clock_us() - kOldUs;
  });
  watch_signs(home, names);
}

}  // namespace tdstore::core
