// One boot of a computer with a simulated disk. While it exists, it is the engine's fault hook.
#pragma once

#include <functional>
#include <string>

#include "store/os/faults.h"
#include "tests/power/disk.h"

namespace tdstore::testing {

// Picks the syncs that a faulty disk acknowledges without doing them. Empty for a sound disk.
// A file still gets its size, since a short file would give the fault away before any row is read.
using IgnoredSyncs = std::function<bool(std::string_view path, bool is_directory)>;

// What happens to one job. Calls count from 1, and only those that can change something do.
struct Fate {
  enum class Mishap : uint8_t { none, failure, kill };

  // For a job of about this many calls.
  static Fate draw(Random& chance, int64_t calls, bool may_go_wrong, bool loses_power);
  std::string describe() const;

  Mishap mishap = Mishap::none;
  int64_t mishap_at = 0;
  // Counts only the syncs of directories in plain sight. A mishap there leaves a name that later
  // jobs see but that the disk may not hold, and a uniform choice would seldom find that moment.
  bool counts_only_publishing = false;
  int64_t power_lost_at = 0;  // never if zero, and just after the job if that has fewer calls
};

class Computer : public os::Faults {
 public:
  Computer(const Path& folder, Random chance, IgnoredSyncs ignored);
  Computer(const Computer&) = delete;
  Computer& operator=(const Computer&) = delete;
  ~Computer() override;

  // Whether the job returned while the power was on. One that is to be killed runs in a child.
  bool run(const Fate& fate, const std::function<void()>& job);
  // Fails every call of the job, so that a handle can go away as if its process had died.
  void run_cut_off(const std::function<void()>& job);
  // Requires that the job changes no file.
  void run_read_only(const std::function<void()>& job);

  bool has_power() const { return !image_; }
  int64_t calls_of_last_job() const { return calls_; }
  bool has_failed_sync() const { return has_failed_sync_; }
  // Replaces the folder's contents with what the power loss left, once no handle is open.
  void leave_image();

  int before(os::Call call, std::string_view subject, int descriptor) override;
  void disguise(os::Machine& machine) override { machine.boot_id = boot_id_; }

 private:
  struct Event {
    os::Call call;
    uint64_t synced_inode = 0;
    bool is_ignored = false;
    bool is_publishing = false;
  };

  int handle(const Event& event);
  bool run_in_child(const std::function<void()>& job);
  void lose_power();

  Path folder_;
  Random chance_;
  IgnoredSyncs ignored_;
  std::string boot_id_;
  Disk disk_;
  std::optional<Image> image_;
  Fate fate_;
  int64_t calls_ = 0;
  int64_t calls_towards_mishap_ = 0;
  bool directories_changed_ = false;
  bool is_cut_off_ = false;
  bool has_failed_ = false;
  bool has_failed_sync_ = false;
  int socket_to_parent_ = -1;
};

}  // namespace tdstore::testing
