// JPEG frames, by libjpeg-turbo. Thread-safe.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "tdstore/core/batch.h"

namespace tdstore::format {

// The frames in a uint8 row whose own dimensions are `shape`, or none if it is not made of images.
// For example, [4, 3, 96, 96] has frames with three channels first, and [4, 84, 84] has gray ones.
std::optional<core::JpegFrame> jpeg_frame_of(std::span<const int64_t> shape);
// Whether its sizes and its quality are within the limits.
bool is_possible(const core::JpegFrame& frame);
// The longest file that is accepted for such a frame.
int64_t most_jpeg_bytes(const core::JpegFrame& frame);

// Empty if there is no memory for it.
std::vector<std::byte> encode_jpeg(const std::byte* pixels, const core::JpegFrame& frame) noexcept;
// False unless `file` is a sound image with the frame's sizes. It never writes outside the frame,
// even if `file` changes meanwhile.
bool decode_jpeg(std::span<const std::byte> file, const core::JpegFrame& frame,
                 std::byte* pixels) noexcept;

// The sizes in the file's header, with channels last. Throws Malformed.
core::JpegFrame read_jpeg_header(std::span<const std::byte> file);
// Throws Malformed, with the reason, unless decode_jpeg() would succeed.
void check_jpeg(std::span<const std::byte> file, const core::JpegFrame& frame);

}  // namespace tdstore::format
