#include "store/schema/declarations.h"

#include <algorithm>

#include "format/encoded.h"
#include "format/jpeg.h"
#include "format/limits.h"
#include "format/shape.h"

namespace tdstore::core {
namespace {

Key joined(Key key, std::span<const std::string> rest) {
  key.names.insert(key.names.end(), rest.begin(), rest.end());
  return key;
}

// The key and any that it shares bytes with, whose declarations also hold for it.
Keys with_partners(const Key& key, const Encodings& encodings) {
  Keys keys{key};
  for (const Dedup& pair : encodings.dedup) {
    const Key next = partner_of(pair);
    for (const auto& [from, to] : {std::pair(&pair.key, &next), std::pair(&next, &pair.key)}) {
      if (from->contains(key))
        keys.push_back(joined(*to, std::span(key.names).subspan(from->names.size())));
    }
  }
  return keys;
}

bool covers(const Key& declared, const Keys& keys) {
  return std::ranges::any_of(keys, [&](const Key& key) { return declared.contains(key); });
}

bool covers(const Keys& declared, const Keys& keys) {
  return std::ranges::any_of(declared, [&](const Key& one) { return covers(one, keys); });
}

JpegFrame frame_of(const Key& key, const Entry& entry, size_t batch_rank, int quality) {
  if (quality < 1 || quality > 100)
    fail<SchemaError>("jpeg= gives {} the quality {}, which must be from 1 to 100", quote_key(key),
                      quality);
  if (entry.is_variable() || entry.dtype != DType::uint8) {
    fail<SchemaError>("jpeg= needs {} to hold uint8 images of one size, but it {}", quote_key(key),
                      entry.is_variable() ? "is ragged, or is not a tensor"
                                          : fmt::format("is {}; scale it to 0 to 255, and cast it",
                                                        dtype_name(entry.dtype)));
  }
  Shape shape = entry.shape;
  if (!shape.empty()) shape[0] /= entry.frames;
  std::optional<JpegFrame> frame =
      format::jpeg_frame_of(std::span(shape).subspan(std::min(batch_rank, shape.size())));
  if (!frame) {
    fail<SchemaError>(
        "jpeg= needs {} to hold images with one or three channels, first or last, or stacks of "
        "them, but its rows have shape {}",
        quote_key(key), shape_text(entry.shape));
  }
  frame->quality = quality;
  if (!format::is_possible(*frame) || format::byte_size(entry.dtype, entry.shape) == 0) {
    fail<SchemaError>(
        "{} has rows of shape {}, but a JPEG frame must have from 1 to {} pixels on a side, and at "
        "most {} in all",
        quote_key(key), shape_text(entry.shape), format::kMaxJpegSide, format::kMaxJpegPixels);
  }
  return *frame;
}

}  // namespace

Key partner_of(const Dedup& pair) { return pair.next.value_or(joined("next", pair.key.names)); }

bool is_declared_ragged(const Key& key, const Encodings& encodings) {
  return covers(encodings.ragged, with_partners(key, encodings));
}

bool is_declared_compressed(const Key& key, const Encodings& encodings) {
  return covers(encodings.compress, with_partners(key, encodings));
}

std::optional<int> declared_jpeg_quality(const Key& key, const Encodings& encodings) {
  if (encodings.jpeg.empty()) return std::nullopt;
  for (const Key& one : with_partners(key, encodings)) {
    if (const auto found = encodings.jpeg.find(one); found != encodings.jpeg.end())
      return found->second;
  }
  return std::nullopt;
}

bool is_declared_stack(const Key& key, int64_t frames, const Encodings& encodings) {
  return std::ranges::any_of(encodings.frame_stack, [&](const auto& stack) {
    return stack.second == frames && covers(stack.first, with_partners(key, encodings));
  });
}

void apply_encodings(const Key& key, const Encodings& encodings, size_t batch_rank, Entry& entry) {
  // Sharing or compressing this few bytes would cost more than it saves, and rule out views.
  constexpr int64_t kLeastEncodedBytes = 2 * sizeof(format::Reference);
  const Keys keys = with_partners(key, encodings);
  entry.dedup = keys.size() > 1;
  entry.compress = covers(encodings.compress, keys);
  for (const auto& [declared, frames] : encodings.frame_stack) {
    if (!covers(declared, keys)) continue;
    if (frames < 1 || entry.is_variable() || entry.shape.empty() || entry.shape[0] % frames != 0) {
      fail<SchemaError>(
          "frame_stack= gives {} frames for {}, which must divide the first dimension of its rows, "
          "but those {}",
          frames, quote_key(key),
          entry.is_variable() ? "vary in size" : "have shape " + shape_text(entry.shape));
    }
    entry.frames = frames;
    entry.dedup = true;
  }
  if (!entry.is_variable() && format::byte_size(entry.dtype, entry.shape) <= kLeastEncodedBytes) {
    entry.frames = 1;
    entry.dedup = entry.compress = false;
  }
  entry.jpeg.reset();
  if (const std::optional<int> quality = declared_jpeg_quality(key, encodings)) {
    entry.jpeg = frame_of(key, entry, batch_rank, *quality);
    entry.compress = false;
  }
}

void check_encodings_apply(const Schema& schema, const Encodings& encodings) {
  if (encodings == Encodings()) return;
  Keys keys;
  for (size_t i = 1; i < schema.size(); ++i) keys.push_back(key_of(schema, i));
  const auto check = [&](std::string_view option, const Key& key, std::string_view advice = "") {
    if (std::ranges::find(keys, key) == keys.end())
      fail<SchemaError>("{}= needs {}, which is not a key of this row{}", option, quote_key(key),
                        advice);
  };
  for (const Key& key : encodings.ragged) check("ragged", key);
  for (const Key& key : encodings.compress) check("compress", key);
  for (const auto& [key, frames] : encodings.frame_stack) check("frame_stack", key);
  for (const auto& [key, quality] : encodings.jpeg) {
    check("jpeg", key);
    if (schema[std::ranges::find(keys, key) - keys.begin() + 1].is_group) {
      fail<SchemaError>(
          "jpeg= names the group {}; JPEG is lossy, so name each key that may have it",
          quote_key(key));
    }
  }
  for (const Dedup& pair : encodings.dedup) {
    check("dedup", pair.key);
    check("dedup", partner_of(pair), R"(; name the pair, as in dedup={"obs": "next_obs"})");
  }
}

bool has_encodings(const Schema& schema, const Encodings& encodings) try {
  check_encodings_apply(schema, encodings);
  for (size_t i = 1; i < schema.size(); ++i) {
    const Entry& entry = schema[i];
    if (entry.is_group) continue;
    const Key key = key_of(schema, i);
    Entry declared = entry;
    apply_encodings(key, encodings, schema[entry.parent].shape.size(), declared);
    const bool lacks_raggedness = is_declared_ragged(key, encodings) && !entry.is_variable() &&
                                  entry.shape.size() > schema[entry.parent].shape.size();
    if (lacks_raggedness || declared.frames != entry.frames || (declared.dedup && !entry.dedup) ||
        (declared.compress && !entry.compress) || (declared.jpeg && declared.jpeg != entry.jpeg))
      return false;
  }
  return true;
} catch (const SchemaError&) {
  return false;
}

void check_encodings_agree(const Encodings& asked, const Encodings& kept, const Path& path) {
  const auto check = [&](std::string_view option, const Key& key, bool agrees) {
    if (!agrees) {
      fail<SchemaError>(
          "{} was not created with that {}= for {}; leave {} out, or write its rows to a new store",
          quote(path.native()), option, quote_key(key), option);
    }
  };
  for (const Key& key : asked.ragged) check("ragged", key, is_declared_ragged(key, kept));
  for (const Key& key : asked.compress) check("compress", key, is_declared_compressed(key, kept));
  for (const auto& [key, quality] : asked.jpeg)
    check("jpeg", key, declared_jpeg_quality(key, kept) == quality);
  for (const Dedup& pair : asked.dedup)
    check("dedup", pair.key,
          std::ranges::count(with_partners(pair.key, kept), partner_of(pair)) > 0);
  for (const auto& [key, frames] : asked.frame_stack)
    check("frame_stack", key, is_declared_stack(key, frames, kept));
}

}  // namespace tdstore::core
