// Keeping a second machine from writing a store on a network filesystem.
//
// Kernel locks are not enough there. With Lustre's `localflock`, NFS's `nolock`, FUSE and gVisor,
// each machine grants locks by itself, and nothing tells a program that this is so.
#pragma once

#include <functional>
#include <string>

#include "store/os/background.h"
#include "store/ring/home.h"

namespace tdstore::core {

// A writable handle's sign of life: a file under .tdstore/ whose name says which machine and mount
// the handle is on. No clock is compared between writers.
//  1. A handle makes its file, and from then on writes new bytes to it every second.
//  2. The first writer on a machine then watches the files of other machines. If one changes, the
//     writer is refused. So of two machines that come together, at least one is refused.
//  3. A file that stands still for ten seconds belongs to a writer that is dead, and is removed.
//  4. If that writer was only stopped or cut off, it finds its file gone, and writes no more.
class Presence {
 public:
  // Step 1. `on_loss` is called from another thread when the file is gone.
  Presence(const Home& home, std::function<void()> on_loss);
  Presence(const Presence&) = delete;
  Presence& operator=(const Presence&) = delete;
  ~Presence();

  // Steps 2 and 3.
  void take_over() const;
  // Removes this machine's other files, when the kernel's locks show that their writers are gone.
  void remove_dead_neighbours() const;
  // Step 4. Throws BusyError if the file is gone.
  void check() const;

 private:
  const Home& home_;
  const std::string name_;
  bool has_file_ = true;
  os::Background heartbeat_;
};

// Step 2 alone, for a reader. Throws BusyError.
void refuse_writers_elsewhere(const Home& home);

}  // namespace tdstore::core
