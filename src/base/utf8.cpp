#include "base/utf8.h"

#include <array>
#include <bit>
#include <cstdint>

namespace redpoll {
namespace {

// The bytes of the character that starts `bytes`, or 0 if it is malformed.
size_t character_length(std::string_view bytes) {
  constexpr std::array<uint32_t, 5> kMinCode = {0, 0, 0x80, 0x800, 0x10000};  // by length
  const auto lead = static_cast<uint8_t>(bytes[0]);
  const auto length = static_cast<size_t>(std::countl_one(lead));
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > bytes.size()) return 0;
  uint32_t code = lead & (0x7FU >> length);
  for (const char character : bytes.substr(1, length - 1)) {
    const auto byte = static_cast<uint8_t>(character);
    if (std::countl_one(byte) != 1) return 0;
    code = code << 6U | (byte & 0x3FU);
  }
  const bool is_surrogate = code >= 0xD800 && code <= 0xDFFF;
  return code < kMinCode[length] || code > 0x10FFFF || is_surrogate ? 0 : length;
}

}  // namespace

Status check_utf8(std::string_view bytes, std::string_view what) {
  for (size_t at = 0; at < bytes.size();) {
    const size_t length = character_length(bytes.substr(at));
    if (length == 0) return invalid(what, " is not UTF-8 text, at its byte ", at);
    at += length;
  }
  return {};
}

}  // namespace redpoll
