#include "format/jpeg.h"

#include <turbojpeg.h>

#include <memory>

#include "format/json.h"
#include "format/limits.h"
#include "format/wide_loop.h"

namespace tdstore::format {
namespace {

using core::JpegFrame;
using Codec = std::unique_ptr<void, int (*)(tjhandle)>;

// The library fills in what a damaged file lacks and only warns, and a file of very many scans
// takes minutes. Both are errors here.
constexpr int kStrictDecoding = TJFLAG_STOPONWARNING | TJFLAG_LIMITSCANS;

// A decoder keeps the tables of the last file, and would use them for a file that has lost its own.
// So each file gets a new one.
Codec new_decoder() { return {tjInitDecompress(), tjDestroy}; }

const unsigned char* as_uchars(const std::byte* bytes) {
  return reinterpret_cast<const unsigned char*>(bytes);
}

int pixel_format(const JpegFrame& frame) { return frame.channels == 1 ? TJPF_GRAY : TJPF_RGB; }

std::unique_ptr<std::byte[]> try_allocate(size_t bytes) {
  return std::unique_ptr<std::byte[]>(new (std::nothrow) std::byte[bytes]);
}

TDSTORE_WIDE_LOOP void to_planes(const std::byte* __restrict in, std::byte* __restrict out,
                                 int64_t pixels) {
  for (int64_t i = 0; i < pixels; ++i) {
    for (int64_t channel = 0; channel < 3; ++channel)
      out[channel * pixels + i] = in[i * 3 + channel];
  }
}

TDSTORE_WIDE_LOOP void from_planes(const std::byte* __restrict in, std::byte* __restrict out,
                                   int64_t pixels) {
  for (int64_t i = 0; i < pixels; ++i) {
    for (int64_t channel = 0; channel < 3; ++channel)
      out[i * 3 + channel] = in[channel * pixels + i];
  }
}

// No rows, if the header cannot be read.
JpegFrame header_of(const Codec& decoder, std::span<const std::byte> file) {
  JpegFrame found;
  int subsampling = 0;
  int colours = 0;
  if (tjDecompressHeader3(decoder.get(), as_uchars(file.data()), file.size(), &found.width,
                          &found.height, &subsampling, &colours) != 0)
    return {};
  found.channels = colours == TJCS_GRAY ? 1 : 3;
  return found;
}

// A gray file fits a frame of three channels, which are then equal.
bool fits(const JpegFrame& found, const JpegFrame& frame) {
  return found.height == frame.height && found.width == frame.width &&
         found.channels <= frame.channels;
}

}  // namespace

std::optional<JpegFrame> jpeg_frame_of(std::span<const int64_t> shape) {
  // A narrower last dimension is surely one of channels, such as RGBA's.
  constexpr int64_t kLeastGrayWidth = 16;
  const auto frame = [](int64_t height, int64_t width, int64_t channels, bool channels_first) {
    const auto side = [](int64_t size) {
      return static_cast<int32_t>(std::min<int64_t>(size, INT32_MAX));
    };
    return JpegFrame{.height = side(height),
                     .width = side(width),
                     .channels = side(channels),
                     .channels_first = channels_first && channels > 1};
  };
  if (shape.size() < 2) return std::nullopt;
  if (shape.size() == 2) return frame(shape[0], shape[1], 1, false);
  const std::span last = shape.last(3);
  if (last[2] == 1 || last[2] == 3) return frame(last[0], last[1], last[2], false);
  if (last[0] == 1 || last[0] == 3) return frame(last[1], last[2], last[0], true);
  if (last[2] < kLeastGrayWidth) return std::nullopt;
  return frame(last[1], last[2], 1, false);
}

bool is_possible(const JpegFrame& frame) {
  const auto is_side = [](int32_t size) { return size >= 1 && size <= kMaxJpegSide; };
  return frame.quality >= 1 && frame.quality <= 100 && is_side(frame.height) &&
         is_side(frame.width) && int64_t{frame.height} * frame.width <= kMaxJpegPixels &&
         (frame.channels == 3 || (frame.channels == 1 && !frame.channels_first));
}

// Noise at the best quality takes about twice its pixels' bytes, and the rest is for metadata.
int64_t most_jpeg_bytes(const JpegFrame& frame) { return 4 * frame.bytes() + (int64_t{1} << 20); }

std::vector<std::byte> encode_jpeg(const std::byte* pixels, const JpegFrame& frame) noexcept try {
  std::unique_ptr<std::byte[]> interleaved;
  if (frame.channels_first) {
    interleaved = std::make_unique_for_overwrite<std::byte[]>(frame.bytes());
    from_planes(pixels, interleaved.get(), frame.bytes() / 3);
    pixels = interleaved.get();
  }
  const Codec encoder(tjInitCompress(), tjDestroy);
  if (!encoder) return {};
  const int subsampling = frame.channels == 1 ? TJSAMP_GRAY : TJSAMP_420;
  unsigned long size = tjBufSize(frame.width, frame.height, subsampling);
  const auto room = std::make_unique_for_overwrite<std::byte[]>(size);
  auto* out = reinterpret_cast<unsigned char*>(room.get());
  if (tjCompress2(encoder.get(), as_uchars(pixels), frame.width, 0, frame.height,
                  pixel_format(frame), &out, &size, subsampling, frame.quality,
                  TJFLAG_NOREALLOC | TJFLAG_ACCURATEDCT) != 0)
    return {};
  return {room.get(), room.get() + size};
} catch (const std::exception&) {
  return {};
}

bool decode_jpeg(std::span<const std::byte> file, const JpegFrame& frame,
                 std::byte* pixels) noexcept {
  const Codec decoder = new_decoder();
  if (!decoder || !fits(header_of(decoder, file), frame)) return false;
  const std::unique_ptr interleaved = frame.channels_first ? try_allocate(frame.bytes()) : nullptr;
  std::byte* out = frame.channels_first ? interleaved.get() : pixels;
  if (out == nullptr || tjDecompress2(decoder.get(), as_uchars(file.data()), file.size(),
                                      reinterpret_cast<unsigned char*>(out), frame.width, 0,
                                      frame.height, pixel_format(frame), kStrictDecoding) != 0)
    return false;
  if (frame.channels_first) to_planes(out, pixels, frame.bytes() / 3);
  return true;
}

JpegFrame read_jpeg_header(std::span<const std::byte> file) {
  if (file.empty()) fail<Malformed>("it is empty");
  const Codec decoder = new_decoder();
  if (!decoder) throw std::bad_alloc();
  const JpegFrame found = header_of(decoder, file);
  if (found.height <= 0)
    fail<Malformed>("it is damaged, or is not a JPEG file ({})", tjGetErrorStr2(decoder.get()));
  return found;
}

void check_jpeg(std::span<const std::byte> file, const JpegFrame& frame) {
  if (std::ssize(file) > most_jpeg_bytes(frame)) {
    fail<Malformed>("it has {} bytes, which is past the limit of {} for a frame of that size",
                    file.size(), most_jpeg_bytes(frame));
  }
  if (const JpegFrame found = read_jpeg_header(file); !fits(found, frame)) {
    const auto text = [](const JpegFrame& one) {
      return fmt::format("{} high, {} wide and {}", one.height, one.width,
                         one.channels == 1 ? "gray" : "in colour");
    };
    fail<Malformed>("it is {}, but the key's frames are {}", text(found), text(frame));
  }
  // At an eighth of the size, the library reads every bit of the file and does little else.
  const int width = (frame.width + 7) / 8;
  const int height = (frame.height + 7) / 8;
  std::vector<unsigned char> small(static_cast<size_t>(width) * height * frame.channels);
  const Codec decoder = new_decoder();
  if (!decoder) throw std::bad_alloc();
  if (tjDecompress2(decoder.get(), as_uchars(file.data()), file.size(), small.data(), width, 0,
                    height, pixel_format(frame), kStrictDecoding) != 0)
    fail<Malformed>("it is damaged or unsupported ({})", tjGetErrorStr2(decoder.get()));
}

}  // namespace tdstore::format
