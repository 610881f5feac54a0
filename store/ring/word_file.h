// A small file of words that processes share, and that lasts beyond a reboot once it is synced.
#pragma once

#include <mutex>
#include <string>

#include "store/ring/ring.h"

namespace tdstore::core {

// Thread-safe. The file is under .tdstore/, and is opened at its first use.
class WordFile {
 public:
  WordFile(Ring& ring, std::string file_name) : ring_(ring), name_(std::move(file_name)) {}

  // Makes the file durably, with zeros, in place of any that is there.
  static void create(const Home& home, const std::string& file_name);

  // `Words` is a struct of Words. Throws CorruptError for a file that is missing or damaged.
  template <class Words>
  Words& as() {
    static_assert(sizeof(Words) <= kBytes && sizeof(Words) % sizeof(Word) == 0);
    std::byte* words = words_.load(std::memory_order_acquire);
    return *reinterpret_cast<Words*>(words != nullptr ? words : open());
  }
  const os::File& file();
  void sync() { ring_.sync(file()); }
  // A copy may lack the file, or have caught a word as it changed. This starts it from zeros then.
  void repair();

 private:
  static constexpr int64_t kBytes = 256;

  std::byte* open();

  Ring& ring_;
  const std::string name_;
  std::atomic<std::byte*> words_{nullptr};
  std::mutex mutex_;
  os::File file_;
  Bytes mapping_;
};

}  // namespace tdstore::core
