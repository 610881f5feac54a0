// Memory and the page cache. Advice to the kernel may be ignored, and never fails.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace tdstore::os {

inline constexpr int64_t kHugePageBytes = int64_t{2} << 20;

// The machine's, or this process's control group's if that is less.
int64_t memory_bytes();

// The page faults that this thread has taken.
int64_t page_faults();
// The page faults for which any thread of this process has waited for a disk.
int64_t disk_faults();

// For a mapped range of at most a huge page. Linux says yes for files that the caller cannot write.
bool is_in_memory(std::span<const std::byte> range);
// Starts reading a mapped range and no more, without waiting for it.
void ask_for_pages(std::span<const std::byte> range);
// For whole pages of a shared mapping of a file, which the next touch maps again.
void unmap_pages(std::span<const std::byte> range);
// In a file's mapping, this makes a fault bring in a whole huge page of the file.
void prefer_huge_pages(void* pages, size_t bytes);

// Anonymous memory, in huge pages if the kernel will.
void* allocate_pages(size_t bytes);
void free_pages(void* pages, size_t bytes);

}  // namespace tdstore::os
