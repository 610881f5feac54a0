#include "store/schema/sealed_database.h"

#include <fmt/core.h>
#include <lmdb.h>

#include "format/checksum.h"
#include "store/os/syscall.h"

namespace tdstore::core {
namespace {

constexpr size_t kMapBytes = size_t{256} << 20;
constexpr int64_t kTrailerBytes = sizeof(uint64_t);
// A transaction keeps its pages in memory.
constexpr int64_t kRecordsPerCommit = 1 << 16;

MDB_val as_value(std::string_view text) { return {text.size(), const_cast<char*>(text.data())}; }

std::string_view as_text(MDB_val value) {
  return {static_cast<const char*>(value.mv_data), value.mv_size};
}

// LMDB opens only by path. Going through the descriptor gives it the very file that we checked.
std::shared_ptr<MDB_env> open_environment(const os::File& file, unsigned flags, int& result) {
  MDB_env* raw = nullptr;
  result = mdb_env_create(&raw);
  if (result != 0) return nullptr;
  std::shared_ptr<MDB_env> environment(raw, mdb_env_close);
  // A reader's map is raised to the size of the data.
  result = mdb_env_set_mapsize(raw, (flags & MDB_RDONLY) != 0 ? 1 : kMapBytes);
  const std::string path = fmt::format("/proc/self/fd/{}", file.descriptor());
  if (result == 0)
    result = mdb_env_open(raw, path.c_str(), flags | MDB_NOSUBDIR | MDB_NOLOCK | MDB_NOTLS, 0666);
  // LMDB leaves its data file open across exec.
  if (int own = -1; result == 0 && mdb_env_get_fd(raw, &own) == 0) os::close_on_exec(own);
  return result == 0 ? environment : nullptr;
}

uint64_t hash_contents(const os::File& file, int64_t bytes, uint64_t seal) {
  return format::checksum(file.map(os::Access::read, 0, bytes).get(), bytes, seal);
}

void write_records(const os::File& file,
                   const std::function<void(const SealedDatabase::Visit&)>& fill) {
  const auto check = [&](int result) {
    if (result == 0) return;
    errno = result > 0 ? result : EIO;
    os::fail_call("write", file.path());
  };
  int opened = 0;
  const auto environment = open_environment(file, MDB_NOSYNC, opened);
  check(opened);
  std::unique_ptr<MDB_txn, void (*)(MDB_txn*)> transaction(nullptr, mdb_txn_abort);
  MDB_dbi database = 0;
  const auto begin = [&] {
    MDB_txn* raw = nullptr;
    check(mdb_txn_begin(environment.get(), nullptr, 0, &raw));
    transaction.reset(raw);
    check(mdb_dbi_open(raw, nullptr, 0, &database));
  };
  begin();
  int64_t count = 0;
  fill([&](std::string_view key, std::string_view value) {
    MDB_val key_bytes = as_value(key);
    MDB_val value_bytes = as_value(value);
    check(mdb_put(transaction.get(), database, &key_bytes, &value_bytes, 0));
    if (++count % kRecordsPerCommit != 0) return;
    check(mdb_txn_commit(transaction.release()));
    begin();
  });
  check(mdb_txn_commit(transaction.release()));
}

}  // namespace

void SealedDatabase::build(const os::Directory& folder, const std::string& name,
                           const std::string& scratch_name, uint64_t seal,
                           const std::function<void(const Visit&)>& fill) {
  folder.remove(scratch_name);
  const os::File file = folder.create_file(scratch_name);
  write_records(file, fill);
  // LMDB ignores what follows its last page. A copy lost to power failure fails the check.
  const int64_t bytes = file.status().size;
  const uint64_t trailer = hash_contents(file, bytes, seal);
  file.write(bytes, &trailer, kTrailerBytes);
  folder.rename(scratch_name, folder, name);
}

std::optional<SealedDatabase> SealedDatabase::open(const os::Directory& folder,
                                                   const std::string& name, uint64_t seal) {
  const os::File file = folder.find_file(name);
  if (!file) return std::nullopt;
  const int64_t bytes = file.status().size - kTrailerBytes;
  uint64_t trailer = 0;
  if (bytes <= 0 || std::cmp_greater(bytes, kMapBytes) ||
      file.read(bytes, &trailer, kTrailerBytes) != kTrailerBytes ||
      trailer != hash_contents(file, bytes, seal)) {
    return std::nullopt;
  }
  SealedDatabase opened;
  int result = 0;
  opened.environment_ = open_environment(file, MDB_RDONLY, result);
  MDB_txn* transaction = nullptr;
  if (result != 0 ||
      mdb_txn_begin(opened.environment_.get(), nullptr, MDB_RDONLY, &transaction) != 0)
    return std::nullopt;
  opened.transaction_.reset(transaction, mdb_txn_abort);
  if (mdb_dbi_open(transaction, nullptr, 0, &opened.database_) != 0) return std::nullopt;
  return opened;
}

std::optional<std::string_view> SealedDatabase::get(std::string_view key) const {
  MDB_val key_bytes = as_value(key);
  MDB_val value{};
  if (mdb_get(transaction_.get(), database_, &key_bytes, &value) != 0) return std::nullopt;
  return as_text(value);
}

void SealedDatabase::for_each(std::string_view first, const Visit& visit) const {
  MDB_cursor* raw = nullptr;
  if (mdb_cursor_open(transaction_.get(), database_, &raw) != 0) throw std::bad_alloc();
  const std::unique_ptr<MDB_cursor, void (*)(MDB_cursor*)> cursor(raw, mdb_cursor_close);
  MDB_val key = as_value(first);
  MDB_val value{};
  for (MDB_cursor_op move = MDB_SET_RANGE; mdb_cursor_get(raw, &key, &value, move) == 0;
       move = MDB_NEXT)
    visit(as_text(key), as_text(value));
}

}  // namespace tdstore::core
