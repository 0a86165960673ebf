#include "host/interop/base64.h"

#include <array>

namespace redpoll {
namespace {

constexpr std::string_view kAlphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
constexpr uint8_t kNoDigit = 0xFF;

constexpr std::array<uint8_t, 256> kDigitOf = [] {
  std::array<uint8_t, 256> digits{};
  digits.fill(kNoDigit);
  for (size_t i = 0; i < kAlphabet.size(); ++i)
    digits[static_cast<unsigned char>(kAlphabet[i])] = static_cast<uint8_t>(i);
  return digits;
}();

}  // namespace

std::string to_base64(ByteView bytes) {
  std::string letters;
  uint32_t bits = 0;
  uint32_t count = 0;
  for (const std::byte byte : bytes) {
    bits = (bits << 8U) | std::to_integer<uint32_t>(byte);
    for (count += 8; count >= 6; count -= 6) letters += kAlphabet[(bits >> (count - 6)) % 64];
  }
  if (count > 0) letters += kAlphabet[(bits << (6 - count)) % 64];
  return letters.append((4 - letters.size() % 4) % 4, '=');
}

Result<Bytes> from_base64(std::string_view letters) {
  if (letters.size() % 4 != 0) return invalid("damaged: the base64 text is cut short");
  for (int padding = 0; padding < 2 && letters.ends_with('='); ++padding) letters.remove_suffix(1);
  Bytes bytes;
  bytes.reserve(letters.size() / 4 * 3 + 2);
  uint32_t bits = 0;
  uint32_t count = 0;
  for (const char letter : letters) {
    const uint8_t digit = kDigitOf[static_cast<unsigned char>(letter)];
    if (digit == kNoDigit) return invalid("damaged: the base64 text holds ", quote({&letter, 1}));
    bits = (bits << 6U) | digit;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes.push_back(static_cast<std::byte>(bits >> count));
  }
  return bytes;
}

}  // namespace redpoll
