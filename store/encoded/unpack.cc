#include "store/encoded/unpack.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "format/golden_ratio.h"
#include "format/jpeg.h"
#include "store/encoded/compression.h"
#include "store/memory/buffer_pool.h"
#include "store/memory/thread_pool.h"
#include "store/os/racy_reads.h"

namespace tdstore::core {
namespace {

// How far back a piece is looked for in its own row.
constexpr size_t kMostRepeatDistance = 32;

// Every piece of the job, a row's all together.
class Unpacker {
 public:
  explicit Unpacker(const Unpack& job) : job_(job) {
    for (const References& column : job.columns) {
      first_piece_.push_back(row_pieces_);
      row_pieces_ += column.leaf->coding->pieces;
    }
    places_.resize(job.ids.size() * row_pieces_);
    pieces_.resize(places_.size());
  }

  std::vector<LostPiece> run(SegmentReader& segments, Paging& paging, const Reading& reading) {
    for_each_piece([&](size_t column, size_t row, int64_t piece, size_t at) {
      parse(column, row, piece, at);
    });
    std::vector<Bytes> mappings;
    stored_ = segments.find(reading, places_, mappings);
    int64_t cost = 0;
    for (size_t at = 0; at < pieces_.size(); ++at) cost += check_size(at);
    if (cost >= os::kLongWorkBytes) os::before_long_work();
    DecodedPieces own_decoded;
    DecodedPieces& decoded = job_.decoded != nullptr ? *job_.decoded : own_decoded;
    std::vector<size_t> waiting;
    if (job_.out != nullptr) {
      if (std::ranges::any_of(job_.columns,
                              [](const auto& one) { return one.leaf->stays_encoded; })) {
        for_each_piece([&](size_t column, size_t /*row*/, int64_t /*piece*/, size_t at) {
          if (job_.columns[column].leaf->stays_encoded) keep_encoded(column, at);
        });
      }
      for (size_t column = 0; column < job_.columns.size(); ++column) lay_out(column);
      waiting = find_repeats(decoded);
    }

    const Paging::Read read(paging, std::ssize(pieces_), cost, [&](int64_t at) {
      return Paging::Range(stored_[at], stored_[at] == nullptr ? 0 : places_[at].size);
    });
    for_each_index(job_.ids.size(), cost, [&](size_t row) {
      const os::RacyReads racy;
      for (size_t at = row * row_pieces_; at < (row + 1) * row_pieces_; ++at) decode(at);
    });
    // A piece that could not be decoded is of no use to its repeats, which find that out
    // themselves.
    const bool has_lost_piece = std::ranges::any_of(pieces_, &Piece::is_lost);
    if (has_lost_piece) {
      decoded.clear();
      waiting.clear();
      const os::RacyReads racy;
      for (size_t at = 0; at < pieces_.size(); ++at) {
        pieces_[at].waits = false;
        if (std::exchange(pieces_[at].same, nullptr) != nullptr) decode(at);
      }
    }
    int64_t repeated_bytes = 0;
    for (const size_t at : waiting) repeated_bytes += pieces_[at].bytes;
    for_each_index(waiting.size(), repeated_bytes, [&](size_t i) {
      const Piece& piece = pieces_[waiting[i]];
      std::memcpy(piece.out, piece.same, piece.bytes);
    });

    std::vector<LostPiece> lost;
    if (!has_lost_piece) return lost;
    for_each_piece([&](size_t column, size_t row, int64_t /*piece*/, size_t at) {
      if (pieces_[at].is_lost)
        lost.push_back({job_.columns[column].leaf, job_.ids[row], places_[at].segment});
    });
    return lost;
  }

 private:
  struct Piece {
    const Selection::Leaf* leaf = nullptr;  // null unless the reference is wanted and sound
    std::byte* out = nullptr;
    int64_t bytes = 0;
    const int64_t* sizes = nullptr;
    const std::byte* same = nullptr;  // where an equal piece is decoded to
    bool waits = false;               // until `same` is surely filled
    bool is_lost = false;
    bool needs_decoding = false;
  };

  template <class Visit>
  void for_each_piece(const Visit& visit) const {
    for (size_t column = 0; column < job_.columns.size(); ++column) {
      for (size_t row = 0; row < job_.ids.size(); ++row) {
        for (int64_t piece = 0; piece < job_.columns[column].leaf->coding->pieces; ++piece)
          visit(column, row, piece, row * row_pieces_ + first_piece_[column] + piece);
      }
    }
  }

  void parse(size_t column, size_t row, int64_t piece, size_t at) {
    if (!job_.is_wanted[row]) return;
    const format::Coding& coding = *job_.columns[column].leaf->coding;
    const auto* reference = reinterpret_cast<const format::Reference*>(
        job_.columns[column].rows.get() + (row * coding.pieces + piece) * coding.reference_bytes());
    const auto* sizes = reinterpret_cast<const int64_t*>(reference + 1);
    places_[at] = {job_.ids[row] - reference->rows_back, reference->offset, reference->size,
                   reference->hash};
    const std::optional<int64_t> bytes = coding.piece_bytes(sizes);
    const int64_t stored = places_[at].size;
    if (bytes && coding.may_be_stored_in(stored, *bytes)) {
      const Selection::Leaf* leaf = job_.columns[column].leaf;
      pieces_[at] = {
          .leaf = leaf,
          .bytes = *bytes,
          .sizes = sizes,
          .needs_decoding = !leaf->stays_encoded && coding.needs_decoding(stored, *bytes)};
    } else {
      pieces_[at].is_lost = true;
    }
  }

  // Before any memory is taken on the reference's word. Returns the cost of the piece.
  int64_t check_size(size_t at) {
    Piece& piece = pieces_[at];
    const int64_t stored = places_[at].size;
    if (piece.leaf == nullptr || stored == 0) return piece.bytes;
    constexpr int64_t kHarmlessBytes = int64_t{1} << 20;
    if (stored_[at] == nullptr ||
        (piece.needs_decoding && piece.bytes > kHarmlessBytes && !piece.leaf->coding->jpeg &&
         !states_size({stored_[at], static_cast<size_t>(stored)}, piece.bytes))) {
      piece = {.is_lost = true};
    }
    return piece.needs_decoding ? piece.bytes * kDecodeCost : stored;
  }

  // Makes each piece a bytes value. A JPEG frame that allocate() left as zeros has no file, and
  // gets a black one.
  void keep_encoded(size_t column, size_t at) {
    Piece& piece = pieces_[at];
    if (piece.leaf == nullptr) return;
    if (std::optional<JpegFrame> frame = piece.leaf->coding->jpeg; frame && places_[at].size == 0) {
      black_frames_.resize(job_.columns.size());
      std::vector<std::byte>& black = black_frames_[column];
      frame->quality = 100;
      if (black.empty())
        black = format::encode_jpeg(std::vector<std::byte>(piece.bytes).data(), *frame);
      if (black.empty()) throw std::bad_alloc();
      stored_[at] = black.data();
      places_[at].size = std::ssize(black);
    }
    piece.bytes = 1 + places_[at].size;
    piece.sizes = &piece.bytes;
  }

  void lay_out(size_t column) {
    const Selection::Leaf& leaf = *job_.columns[column].leaf;
    const format::Coding& coding = *leaf.coding;
    const auto for_each = [&](const auto& visit) {
      for (size_t row = 0; row < job_.ids.size(); ++row) {
        for (int64_t piece = 0; piece < coding.pieces; ++piece)
          visit(pieces_[row * row_pieces_ + first_piece_[column] + piece]);
      }
    };
    Batch& batch = *job_.out;
    const int64_t rank = leaf.stays_encoded ? 1 : coding.rank;
    if (rank > 0) {
      batch.sizes.resize(batch.columns.size());
      batch.sizes[leaf.position] = allocate_bytes(batch.rows * coding.pieces * rank * 8);
      auto* sizes = reinterpret_cast<int64_t*>(batch.sizes[leaf.position].get());
      int64_t bytes = 0;
      for_each([&](const Piece& piece) {
        bytes += piece.bytes;
        for (int64_t i = 0; i < rank; ++i) *sizes++ = piece.sizes == nullptr ? 0 : piece.sizes[i];
      });
      check_fits_memory(static_cast<double>(batch.rows), bytes / std::max<int64_t>(batch.rows, 1));
      batch.columns[leaf.position] = allocate_bytes(bytes);
    }
    std::byte* out = batch.columns[leaf.position].get();
    for_each([&](Piece& piece) {
      piece.out = std::exchange(out, out + (rank > 0 ? piece.bytes : coding.unit_bytes));
    });
  }

  void decode(size_t at) {
    // The hardware's own prefetching starts too late for a short piece. The ends of a long one
    // start its page walks.
    constexpr size_t kPiecesAhead = 8;
    constexpr int64_t kShortBytes = 1024;
    if (const size_t ahead = at + kPiecesAhead;
        ahead < pieces_.size() && stored_[ahead] != nullptr) {
      for (int64_t at_byte = 0; at_byte < std::min(places_[ahead].size, kShortBytes); at_byte += 64)
        __builtin_prefetch(stored_[ahead] + at_byte, 0, 2);
      __builtin_prefetch(stored_[ahead] + places_[ahead].size - 1, 0, 2);
    }
    Piece& piece = pieces_[at];
    if (piece.bytes == 0) return;
    const std::span stored(stored_[at], places_[at].size);
    if (job_.checks_hashes && !stored.empty() && hash_of_stored(stored) != places_[at].hash)
      piece.is_lost = true;
    if (piece.out == nullptr || piece.waits) return;
    if (piece.is_lost) {
      std::memset(piece.out, 0, piece.bytes);
    } else if (piece.leaf->stays_encoded) {
      *piece.out = std::byte{format::kBytesTag};
      std::ranges::copy(stored, piece.out + 1);
    } else if (!piece.needs_decoding && !stored.empty()) {
      std::memcpy(piece.out, stored.data(), piece.bytes);
    } else if (piece.same != nullptr) {
      std::memcpy(piece.out, piece.same, piece.bytes);
    } else {
      piece.is_lost =
          !decode_piece(stored, *piece.leaf->coding, {piece.out, static_cast<size_t>(piece.bytes)});
    }
  }

  // A piece that repeats one of its own row is copied at once, while that one is in the cache. This
  // returns the other repeats, which must wait until every thread has finished decoding.
  std::vector<size_t> find_repeats(DecodedPieces& decoded) {
    std::vector<size_t> waiting;
    size_t count = 0;
    for (size_t at = 0; at < pieces_.size(); ++at) count += pieces_[at].needs_decoding ? 1 : 0;
    if (count == 0) return waiting;
    decoded.reserve(count);
    for (size_t at = 0; at < pieces_.size(); ++at) {
      if (!pieces_[at].needs_decoding) continue;
      Piece& piece = pieces_[at];
      const std::byte* first =
          decoded.note({places_[at].segment, places_[at].offset, piece.bytes, piece.out});
      if (first == piece.out) continue;
      piece.same = first;
      const size_t in_row = std::min(at % row_pieces_, kMostRepeatDistance);
      piece.waits = std::ranges::count(std::span(pieces_).subspan(at - in_row, in_row), first,
                                       &Piece::out) == 0;
      if (piece.waits) waiting.push_back(at);
    }
    return waiting;
  }

  const Unpack& job_;
  size_t row_pieces_ = 0;
  std::vector<size_t> first_piece_;
  std::vector<Place> places_;
  std::vector<Piece> pieces_;
  std::vector<const std::byte*> stored_;
  std::vector<std::vector<std::byte>> black_frames_;  // by column
};

}  // namespace

void DecodedPieces::reserve(size_t more) {
  if (2 * (used_ + more) <= entries_.size()) return;
  const std::vector<Decoded> old =
      std::exchange(entries_, std::vector<Decoded>(std::bit_ceil(2 * (used_ + more))));
  used_ = 0;
  for (const Decoded& piece : old) {
    if (piece.out != nullptr) note(piece);
  }
}

const std::byte* DecodedPieces::note(const Decoded& piece) {
  const uint64_t name = static_cast<uint64_t>(piece.segment) * format::kGoldenRatio + piece.offset;
  for (size_t place = name * format::kGoldenRatio >> 32;; ++place) {
    Decoded& entry = entries_[place & (entries_.size() - 1)];
    if (entry.out == nullptr) {
      entry = piece;
      ++used_;
    }
    if (entry.segment == piece.segment && entry.offset == piece.offset &&
        entry.bytes == piece.bytes)
      return entry.out;
  }
}

std::vector<LostPiece> unpack(SegmentReader& segments, Paging& paging, const Reading& reading,
                              const Unpack& job) {
  return Unpacker(job).run(segments, paging, reading);
}

}  // namespace tdstore::core
