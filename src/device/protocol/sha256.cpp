#include "device/protocol/sha256.h"

#include <sodium.h>

#include <array>

#include "base/hex.h"

namespace redpoll {

std::string sha256_of(const Pieces& pieces) {
  crypto_hash_sha256_state state;
  crypto_hash_sha256_init(&state);
  read_pieces(pieces, [&](ByteView part) {
    crypto_hash_sha256_update(&state, reinterpret_cast<const unsigned char*>(part.data()), part.size());
  });
  std::array<unsigned char, crypto_hash_sha256_BYTES> digest{};
  crypto_hash_sha256_final(&state, digest.data());
  return to_hex(std::as_bytes(std::span(digest)));
}

}  // namespace redpoll
