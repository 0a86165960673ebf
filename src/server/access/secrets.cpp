#include "server/access/secrets.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>

#include "update/masking.h"

namespace redpoll {

std::string random_hex(size_t bytes) {
  std::vector<unsigned char> drawn(bytes);
  RP_CHECK(RAND_bytes(drawn.data(), static_cast<int>(bytes)) == 1);
  return to_hex(std::as_bytes(std::span(drawn)));
}

std::string sha256_hex(ByteView bytes) {
  // Looking the algorithm up takes longer than hashing a credential.
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  std::array<unsigned char, 32> digest{};
  RP_CHECK(EVP_Digest(bytes.data(), bytes.size(), digest.data(), nullptr, kSha256, nullptr) == 1);
  return to_hex(digest);
}

bool secret_matches(std::string_view secret, std::string_view hash) {
  const std::string given = hash_secret(secret);
  return given.size() == hash.size() && CRYPTO_memcmp(given.data(), hash.data(), hash.size()) == 0;
}

Status write_secret_file(const std::string& path, std::string_view secret) {
  std::string partial = path + ".partial-XXXXXX";
  const int file = ::mkstemp(partial.data());  // for its owner alone, from the start
  if (file >= 0) errno = ENOSPC;               // a short write sets none
  const bool written = file >= 0 && ::write(file, secret.data(), secret.size()) == std::ssize(secret) &&
                       ::fsync(file) == 0 && std::rename(partial.c_str(), path.c_str()) == 0;
  const int code = errno;
  if (file >= 0) ::close(file);
  if (written) return {};
  if (file >= 0) ::unlink(partial.c_str());
  return Error{ErrorKind::kIo, text(path, ": cannot write: ", std::generic_category().message(code))};
}

}  // namespace redpoll
