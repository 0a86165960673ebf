#include "base/base64.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace redpoll {
namespace {

constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr uint8_t kNoDigit = 0xFF;

// The value of each character as a digit.
constexpr std::array<uint8_t, 256> digit_values(unsigned char digit_62, unsigned char digit_63) {
  std::array<uint8_t, 256> values{};
  values.fill(kNoDigit);
  for (uint8_t i = 0; i < 62; ++i) values[static_cast<unsigned char>(kAlphabet[i])] = i;
  values[digit_62] = 62;
  values[digit_63] = 63;
  return values;
}

constexpr std::array<uint8_t, 256> kStandardValues = digit_values('+', '/');
constexpr std::array<uint8_t, 256> kUrlValues = digit_values('-', '_');

// The two digits of each 12-bit number, which halves the look-ups of encoding.
constexpr auto kDigitPairs = [] {
  std::array<std::array<char, 2>, 4096> pairs{};
  for (size_t i = 0; i < pairs.size(); ++i) pairs[i] = {kAlphabet[i / 64], kAlphabet[i % 64]};
  return pairs;
}();

// Three bytes become four digits.
inline void encode_group(const std::byte* bytes, char* digits) {
  const uint32_t bits = std::to_integer<uint32_t>(bytes[0]) << 16U |
                        std::to_integer<uint32_t>(bytes[1]) << 8U | std::to_integer<uint32_t>(bytes[2]);
  std::memcpy(digits, kDigitPairs[bits / 4096].data(), 2);
  std::memcpy(digits + 2, kDigitPairs[bits % 4096].data(), 2);
}

}  // namespace

void append_base64(std::string& out, ByteView bytes) {
  const size_t start = out.size();
  out.resize(start + (bytes.size() + 2) / 3 * 4);
  char* digits = out.data() + start;
  for (; bytes.size() >= 3; bytes = bytes.subspan(3), digits += 4) encode_group(bytes.data(), digits);
  if (bytes.empty()) return;
  const std::array last = {bytes[0], bytes.size() == 2 ? bytes[1] : std::byte{0}, std::byte{0}};
  encode_group(last.data(), digits);
  std::fill(digits + bytes.size() + 1, digits + 4, '=');
}

std::string to_base64(ByteView bytes) {
  std::string encoded;
  append_base64(encoded, bytes);
  return encoded;
}

Result<Bytes> from_base64(std::string_view encoded, Base64 variant) {
  if (variant == Base64::kStandard && encoded.size() % 4 == 0 && encoded.ends_with('='))
    encoded.remove_suffix(encoded.ends_with("==") ? 2 : 1);
  const auto& values = variant == Base64::kUrl ? kUrlValues : kStandardValues;
  Bytes bytes(encoded.size() / 4 * 3 + encoded.size() % 4 * 3 / 4);
  std::byte* next = bytes.data();
  uint32_t bits = 0;
  uint32_t held = 0;  // how many of the lowest bits are not yet in a byte
  for (size_t i = 0; i < encoded.size(); ++i) {
    const uint8_t value = values[static_cast<unsigned char>(encoded[i])];
    if (value == kNoDigit)
      return invalid("the base64 text holds ", quote(encoded.substr(i, 1)), " at character ", i + 1);
    bits = bits << 6U | value;
    held += 6;
    if (held < 8) continue;
    held -= 8;
    *next++ = static_cast<std::byte>(bits >> held);
  }
  if (held == 6 || bits % (1U << held) != 0) return invalid("the base64 text is cut short");
  return bytes;
}

}  // namespace redpoll
