#include "format/text.h"

#include <fmt/ranges.h>

namespace tdstore::format {
namespace {

// The code point, if these bytes break a line or turn the text after them round. Otherwise 0.
unsigned layout_control(std::string_view bytes) {
  if (bytes[0] != '\xE2') return 0;
  const bool is_control = (bytes >= "\xE2\x80\xA8" && bytes <= "\xE2\x80\xAE") ||
                          (bytes >= "\xE2\x81\xA6" && bytes <= "\xE2\x81\xA9");
  return is_control ? 0x2000U | (bytes[1] & 0x3FU) << 6 | (bytes[2] & 0x3FU) : 0;
}

}  // namespace

std::string printable(std::string_view text) {
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const auto byte = static_cast<unsigned char>(text[i]);
    const auto next = static_cast<unsigned char>(i + 1 < text.size() ? text[i + 1] : 0);
    if (byte < 0x20 || byte == 0x7F) {
      result += fmt::format("\\u{:04x}", byte);
    } else if (byte == 0xC2 && next >= 0x80 && next < 0xA0) {  // the C1 controls, in UTF-8
      result += fmt::format("\\u{:04x}", next);
      ++i;
    } else if (const unsigned control = layout_control(text.substr(i, 3))) {
      result += fmt::format("\\u{:04x}", control);
      i += 2;
    } else {
      result += text[i];
    }
  }
  return result;
}

std::string quote(std::string_view text) { return "'" + printable(text) + "'"; }

std::string quote_key(const Key& key) {
  return key.names.empty() ? "the root" : "key " + quote(key.to_string());
}

std::string shape_text(std::span<const int64_t> shape) {
  return fmt::format("[{}]", fmt::join(shape, ", "));
}

}  // namespace tdstore::format
