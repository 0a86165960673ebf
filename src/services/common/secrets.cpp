#include "services/common/secrets.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#include <array>

#include "base/hex.h"

namespace redpoll {

std::string random_hex(size_t bytes) {
  std::vector<unsigned char> random(bytes);
  RP_CHECK(RAND_bytes(random.data(), static_cast<int>(bytes)) == 1);
  return to_hex(std::as_bytes(std::span(random)));
}

std::string sha256_hex(ByteView bytes) {
  // Looking the algorithm up takes longer than hashing a credential.
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  std::array<unsigned char, 32> digest{};
  RP_CHECK(EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, kSha256, nullptr) == 1);
  return to_hex(std::as_bytes(std::span(digest)));
}

bool secret_matches(std::string_view secret, std::string_view hash) {
  const std::string given = hash_secret(secret);
  return given.size() == hash.size() && CRYPTO_memcmp(given.data(), hash.data(), hash.size()) == 0;
}

}  // namespace redpoll
