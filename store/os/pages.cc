#include "store/os/pages.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <limits>

namespace tdstore::os {
namespace {

struct PageRange {
  explicit PageRange(std::span<const std::byte> range) {
    const size_t offset = reinterpret_cast<uintptr_t>(range.data()) % ::getpagesize();
    first = const_cast<std::byte*>(range.data()) - offset;
    bytes = range.size() + offset;
  }

  std::byte* first;
  size_t bytes;
};

// Lines of /proc/self/cgroup are "id:controllers:group", with no controllers in version 2. A
// container may have its own group mounted as the root, which the walk upwards also reaches.
int64_t control_group_limit() {
  int64_t least = std::numeric_limits<int64_t>::max();
  std::ifstream groups("/proc/self/cgroup");
  for (std::string id, controllers, name; std::getline(groups, id, ':') &&
                                          std::getline(groups, controllers, ':') &&
                                          std::getline(groups, name);) {
    if (!controllers.empty() && controllers != "memory") continue;
    for (std::filesystem::path group = name;; group = group.parent_path()) {
      std::ifstream file("/sys/fs/cgroup/" + controllers + group.native() +
                         (controllers.empty() ? "/memory.max" : "/memory.limit_in_bytes"));
      if (int64_t limit = 0; file >> limit) least = std::min(least, limit);
      if (!group.has_relative_path()) break;
    }
  }
  return least;
}

}  // namespace

int64_t memory_bytes() {
  return std::min(::sysconf(_SC_PHYS_PAGES) * ::getpagesize(), control_group_limit());
}

int64_t page_faults() {
  rusage usage{};
  ::getrusage(RUSAGE_THREAD, &usage);
  return usage.ru_minflt + usage.ru_majflt;
}

int64_t disk_faults() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_majflt;
}

bool is_in_memory(std::span<const std::byte> range) {
  const PageRange pages(range);
  std::array<unsigned char, kHugePageBytes / 4096 + 1> flags{};
  if (std::ssize(range) > kHugePageBytes || ::mincore(pages.first, pages.bytes, flags.data()) != 0)
    return true;
  const size_t count = (pages.bytes + ::getpagesize() - 1) / ::getpagesize();
  return std::all_of(flags.begin(), flags.begin() + count, [](int flag) { return flag & 1; });
}

void ask_for_pages(std::span<const std::byte> range) {
  // One call reads no more than the disk's readahead or its largest request, by default 128 KiB.
  constexpr size_t kCallBytes = size_t{128} << 10;
  if (range.empty()) return;
  const PageRange pages(range);
  for (size_t done = 0; done < pages.bytes; done += kCallBytes)
    ::madvise(pages.first + done, std::min(pages.bytes - done, kCallBytes), MADV_WILLNEED);
}

void unmap_pages(std::span<const std::byte> range) {
  const PageRange pages(range);
  ::madvise(pages.first, pages.bytes, MADV_DONTNEED);
}

void prefer_huge_pages(void* pages, size_t bytes) { ::madvise(pages, bytes, MADV_HUGEPAGE); }

void* allocate_pages(size_t bytes) {
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  prefer_huge_pages(pages, bytes);
  return pages;
}

void free_pages(void* pages, size_t bytes) { ::munmap(pages, bytes); }

}  // namespace tdstore::os
