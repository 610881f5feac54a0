#include "store/encoded/stored.h"

#include <cstring>
#include <unordered_map>

#include "store/encoded/compression.h"
#include "store/memory/buffer_pool.h"
#include "store/os/racy_reads.h"

namespace tdstore::core {
namespace {

// Gives the place of each piece, and copies its sizes. Rows that are not wanted have empty pieces.
std::vector<Place> places_of(const References& column, std::span<const int64_t> ids,
                             const std::vector<bool>& is_wanted, std::vector<int64_t>& sizes) {
  const format::Coding& coding = *column.leaf->coding;
  std::vector<Place> places(ids.size() * coding.pieces);
  sizes.resize(places.size() * coding.rank);
  for (size_t at = 0; at < places.size(); ++at) {
    const size_t row = at / coding.pieces;
    if (!is_wanted[row]) continue;
    const auto* reference = reinterpret_cast<const format::Reference*>(
        column.rows.get() + at * coding.reference_bytes());
    places[at] = {ids[row] - reference->rows_back, reference->offset, reference->size,
                  reference->hash};
    std::copy_n(reinterpret_cast<const int64_t*>(reference + 1), coding.rank,
                sizes.data() + at * coding.rank);
  }
  return places;
}

}  // namespace

// The bytes are copied, because a writer that evicts their rows turns the segment into zeros.
std::vector<LostPiece> copy_stored(Segments& segments, Paging& paging, const Reading& reading,
                                   const Unpack& job, std::vector<StoredColumn>& out) {
  // This finds the references that are not sound, before any memory is taken on their word.
  std::vector<LostPiece> lost =
      unpack(segments, paging, reading, {job.columns, job.ids, job.is_wanted});
  std::vector<bool> is_wanted = job.is_wanted;
  for (const LostPiece& piece : lost) is_wanted[piece.id - job.ids.front()] = false;

  // By address in a segment, so that a frame which many stacks share is copied and hashed once.
  std::unordered_map<const std::byte*, StoredPiece> copied;
  std::vector<Bytes> mappings;
  for (const References& column : job.columns) {
    const format::Coding& coding = *column.leaf->coding;
    StoredColumn& stored = out.emplace_back();
    const std::vector<Place> places = places_of(column, job.ids, is_wanted, stored.sizes);
    const std::vector<const std::byte*> found = segments.find(reading, places, mappings);
    int64_t bytes = 0;
    for (const Place& place : places) bytes += place.size;
    stored.memory = allocate_bytes(bytes);
    stored.pieces.resize(places.size());
    std::byte* next = stored.memory.get();
    for (size_t at = 0; at < places.size(); ++at) {
      const Place& place = places[at];
      if (place.size == 0) continue;
      StoredPiece& piece = coding.is_shared ? copied[found[at]] : stored.pieces[at];
      if (found[at] != nullptr && std::ssize(piece.bytes) != place.size) {
        const os::RacyReads racy;
        std::memcpy(next, found[at], place.size);
        piece.bytes = {std::exchange(next, next + place.size), static_cast<size_t>(place.size)};
        piece.hash = hash_of_stored(piece.bytes);
      }
      stored.pieces[at] = piece;
      if (found[at] == nullptr || piece.hash != place.hash)
        lost.push_back({column.leaf, job.ids[at / coding.pieces], place.segment});
    }
  }
  return lost;
}

}  // namespace tdstore::core
