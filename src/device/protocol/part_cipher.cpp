#include "device/protocol/part_cipher.h"

#include <sodium.h>

namespace redpoll::protocol {

void apply_part_cipher(std::span<std::byte> bytes, uint64_t start, const Key& key) {
  RP_CHECK(sodium_init() >= 0);
  const std::array<unsigned char, crypto_stream_chacha20_NONCEBYTES> nonce{};
  auto* data = reinterpret_cast<unsigned char*>(bytes.data());
  crypto_stream_chacha20_xor_ic(data, data, bytes.size(), nonce.data(), start / kCipherBlock, key.data());
}

}  // namespace redpoll::protocol
