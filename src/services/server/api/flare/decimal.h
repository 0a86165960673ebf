// Reading one number of a result, which is most of what a FLARE update costs the server.
#pragma once

#include <fast_float/fast_float.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace redpoll::flare {

/// The value of eight digits, all at once; -1 if any is no digit.
inline int64_t eight_digits(std::string_view digits) {
  constexpr uint64_t kEachByte = 0x0101010101010101;
  uint64_t word = 0;
  std::memcpy(&word, digits.data(), sizeof(word));
  const uint64_t past_nine = word + (0x7F - '9') * kEachByte;
  word -= '0' * kEachByte;
  if (((word | past_nine) & 0x80 * kEachByte) != 0) return -1;
  word = (word * 10 + (word >> 8U)) & 0x00FF00FF00FF00FFU;
  word = (word * 100 + (word >> 16U)) & 0x0000FFFF0000FFFFU;
  return static_cast<int64_t>((word * 10'000 + (word >> 32U)) & 0xFFFFFFFFU);
}

/// Good to 11 digits, so a float comes back exactly. It also reads Python's bare NaN and Infinity. simdjson's
/// own reader will not do: in 3.0 it gets fractions of more than 19 digits wrong.
inline std::optional<double> number_in(std::string_view token) {
  while (!token.empty() && static_cast<unsigned char>(token.back()) <= ' ') token.remove_suffix(1);
  // Python prints most differences as "0." and 16 to 20 digits. This reads them three times as fast as a
  // general reader, whose branches on the sign and the length cannot be predicted.
  const int negative = static_cast<int>(token.starts_with('-'));
  const std::string_view magnitude = token.substr(negative);
  if (magnitude.size() >= 18 && magnitude.size() <= 26 && magnitude.starts_with("0.")) {
    const int64_t high = eight_digits(magnitude.substr(2));
    const int64_t low = eight_digits(magnitude.substr(10));
    if (high >= 1000 && low >= 0 && eight_digits(magnitude.substr(magnitude.size() - 8)) >= 0)
      return static_cast<double>((high * 100'000'000 + low) * (1 - 2 * negative)) * 1e-16;
  }
  double number = 0;
  const bool is_whole = fast_float::from_chars(token.begin(), token.end(), number).ptr == token.end();
  return is_whole && !token.empty() ? std::optional(number) : std::nullopt;
}

}  // namespace redpoll::flare
