// Bytes as hexadecimal text.
#pragma once

#include <string>

#include "base/bytes.h"

namespace redpoll {

/// In lower case. It has no table and no branch on the data, so it may be given secret keys.
inline std::string to_hex(ByteView bytes) {
  const auto digit = [](int nibble) { return static_cast<char>('0' + nibble + ((9 - nibble) >> 8 & 39)); };
  std::string hex(2 * bytes.size(), '0');
  for (size_t i = 0; i < bytes.size(); ++i) {
    hex[2 * i] = digit(std::to_integer<int>(bytes[i] >> 4));
    hex[2 * i + 1] = digit(std::to_integer<int>(bytes[i]) & 15);
  }
  return hex;
}

}  // namespace redpoll
