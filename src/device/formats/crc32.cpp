#include "device/formats/crc32.h"

#include <array>

namespace redpoll {
namespace {

constexpr uint32_t kPolynomial = 0xEDB88320;

// [n][b] is the remainder of the byte b followed by n zero bytes, so that a step can take eight bytes.
using Remainders = std::array<std::array<uint32_t, 256>, 8>;

// Made at first use, which keeps 8 kB out of the library.
[[gnu::cold]] Remainders make_remainders() {
  Remainders tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t remainder = byte;
    for (auto& table : tables) {
      for (int bit = 0; bit < 8; ++bit) remainder = (remainder >> 1U) ^ ((remainder & 1U) * kPolynomial);
      table[byte] = remainder;
    }
  }
  return tables;
}

}  // namespace

uint32_t crc32_of(ByteView bytes, uint32_t of_earlier_bytes) {
  static const Remainders kRemainders = make_remainders();
  uint32_t crc = ~of_earlier_bytes;
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
    uint64_t word = 0;
    std::memcpy(&word, bytes.data(), sizeof(word));
    word ^= crc;
    crc = 0;
#pragma GCC unroll 8
    for (size_t i = 0; i < 8; ++i) crc ^= kRemainders[7 - i][(word >> (8 * i)) & 0xFFU];
  }
  for (const std::byte byte : bytes)
    crc = (crc >> 8U) ^ kRemainders[0][(crc ^ static_cast<uint8_t>(byte)) & 0xFFU];
  return ~crc;
}

uint32_t crc32_of_pieces(const Pieces& pieces) {
  uint32_t crc = 0;
  read_pieces(pieces, [&](ByteView part) { crc = crc32_of(part, crc); });
  return crc;
}

}  // namespace redpoll
