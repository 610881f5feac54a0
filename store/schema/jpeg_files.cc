#include "store/schema/jpeg_files.h"

#include <memory>

#include "format/checksum.h"
#include "format/jpeg.h"
#include "format/shape.h"
#include "store/memory/buffer_pool.h"
#include "store/memory/thread_pool.h"
#include "store/os/waiting.h"

namespace tdstore::core {
namespace {

// Throws Malformed.
std::span<const std::byte> file_in(const std::byte* value, int64_t size) {
  if (size == 0 || static_cast<char>(*value) != format::kBytesTag)
    fail<format::Malformed>("it is neither an image nor bytes");
  return {value + 1, static_cast<size_t>(size - 1)};
}

[[noreturn]] void refuse_frame(const Key& key, int64_t frame, const format::Malformed& error) {
  fail<SchemaError>("frame {} of {} cannot be stored as JPEG: {}; nothing was written", frame,
                    quote_key(key), error.what());
}

}  // namespace

Shape shape_of_stack(const Entry& entry, size_t batch_rank) {
  Shape stack;
  int64_t frames = format::Coding(entry).pieces;
  for (const int64_t size : entry.shape) {
    if (frames == 1 && stack.size() >= batch_rank) break;
    frames /= stack.emplace_back(std::clamp<int64_t>(size, 1, frames));
  }
  return stack;
}

Shape row_shape_in(const Field& field, const Schema& schema, size_t index) {
  const Entry& entry = schema[index];
  return entry.jpeg && field.kind == Field::Kind::values
             ? shape_of_stack(entry, schema[entry.parent].shape.size())
             : entry.shape;
}

void infer_from_jpeg_files(const Field& field, const Key& key, Entry& entry) try {
  if (format::byte_size(DType::uint8, field.shape) == 0)
    fail<SchemaError>("{} has no frame to tell its size by; write at least one", quote_key(key));
  const JpegFrame frame =
      format::read_jpeg_header(file_in(static_cast<const std::byte*>(field.data), field.sizes[0]));
  entry.shape.insert(entry.shape.end(), {frame.height, frame.width, frame.channels});
} catch (const format::Malformed& error) {
  refuse_frame(key, 0, error);
}

const StoredPiece* match_jpeg_files(Fields fields, size_t index, Form form, const Entry& entry,
                                    Rows& rows) {
  const Field& field = fields[index];
  const format::Coding coding(entry);
  const int64_t count = format::byte_size(DType::uint8, field.shape);
  const Shape stack = shape_of_stack(entry, 0);
  const Shape needed = form == Form::row ? stack : format::with_rows(rows.count, stack);
  // Dimensions of size 1 may come and go, since they move no frame.
  const auto squeezed = [](std::span<const int64_t> shape) {
    Shape kept(shape.begin(), shape.end());
    std::erase(kept, 1);
    return kept;
  };
  if (squeezed(field.shape) != squeezed(needed) ||
      (form == Form::batch && field.shape[0] != rows.count)) {
    fail<SchemaError>("{} has JPEG files in the shape {}, but needs them in the shape {}",
                      quote_key(field_key(fields, index)), shape_text(field.shape),
                      shape_text(needed));
  }
  auto* pieces = reinterpret_cast<StoredPiece*>(
      rows.casts.emplace_back(allocate_bytes((count + 1) * int64_t{sizeof(StoredPiece)})).get());
  const auto* next = static_cast<const std::byte*>(field.data);
  for (int64_t i = 0; i < count; next += field.sizes[i++])
    std::construct_at(pieces + i, StoredPiece{{next, static_cast<size_t>(field.sizes[i])}});
  os::before_long_work();
  std::vector<std::exception_ptr> errors(count);
  for_each_index(count, count * coding.unit_bytes, [&](size_t i) {
    try {
      const std::span file = file_in(pieces[i].bytes.data(), std::ssize(pieces[i].bytes));
      format::check_jpeg(file, *entry.jpeg);
      pieces[i] = {file, static_cast<uint32_t>(format::checksum(file.data(), file.size()))};
    } catch (...) {
      errors[i] = std::current_exception();
    }
  });
  for (int64_t i = 0; i < count; ++i) {
    try {
      if (errors[i]) std::rethrow_exception(errors[i]);
    } catch (const format::Malformed& error) {
      refuse_frame(field_key(fields, index), i, error);
    }
  }
  return pieces;
}

}  // namespace tdstore::core
