#include "store/ring/word_file.h"

#include "format/text.h"

namespace tdstore::core {

void WordFile::create(const Home& home, const std::string& file_name) {
  const std::array<std::byte, kBytes> zeros{};
  home.folder.remove(file_name);
  const os::File file = home.folder.create_file(file_name);
  file.write(0, zeros.data(), kBytes);
  if (home.is_durable()) file.sync();
}

std::byte* WordFile::open() {
  const std::lock_guard lock(mutex_);
  if (mapping_) return mapping_.get();
  const Home& home = ring_.home();
  os::File file = home.folder.open_file(name_, home.options.writable);
  Bytes mapping;
  if (file.status().size >= kBytes)
    mapping = file.map(home.options.writable ? os::Access::write : os::Access::read, 0, kBytes);
  if (!mapping ||
      !std::ranges::all_of(std::span(reinterpret_cast<Word*>(mapping.get()), kBytes / sizeof(Word)),
                           &Word::is_sound)) {
    fail<CorruptError>("{} is short or damaged; `tdstore recover` saves the rows to a new store",
                       quote(file.path()));
  }
  file_ = std::move(file);
  mapping_ = std::move(mapping);
  words_.store(mapping_.get(), std::memory_order_release);
  return mapping_.get();
}

const os::File& WordFile::file() {
  open();
  return file_;
}

void WordFile::repair() {
  try {
    open();
  } catch (const CorruptError&) {
    create(ring_.home(), name_);
    ring_.sync(ring_.home().folder);
  }
}

}  // namespace tdstore::core
