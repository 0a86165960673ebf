#include "services/common/secrets.h"

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/rand.h>

#include <algorithm>
#include <array>
#include <cstdlib>

#include "base/files.h"
#include "base/hex.h"
#include "host/charset/text_encoding.h"
#include "services/common/jwt.h"

namespace redpoll {
namespace {

constexpr size_t kMinTokenLength = 16;
constexpr size_t kMaxTokenLength = 1024;
constexpr size_t kMaxTokenFileBytes = 1 << 16;

}  // namespace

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

Result<std::string> clean_token(std::string_view written) {
  constexpr std::string_view kSpace = " \t\r\n";
  const size_t start = written.find_first_not_of(kSpace);
  if (start == std::string_view::npos) return invalid("the token is empty");
  const std::string_view token = written.substr(start, written.find_last_not_of(kSpace) + 1 - start);
  // The server has a limit of its own for JWTs, which providers make much longer.
  if (token.size() > kMaxTokenLength && !looks_like_jwt(token))
    return invalid("a token has at most ", kMaxTokenLength, " characters");
  if (!std::ranges::all_of(token, [](char character) { return character >= ' ' && character <= '~'; })) {
    return invalid("a token must be one line of plain ASCII, since it goes in an HTTP header");
  }
  return std::string(token);
}

Result<std::string> read_token_file(const std::string& path) {
  const Bytes content = RP_TRY(read_file(path, kMaxTokenFileBytes));
  return clean_token(RP_TRY(decode_text(std::string(as_text(content))).within(path))).within(path);
}

Result<std::string> find_token(const std::string& path, const char* variable) {
  if (!path.empty()) return read_token_file(path);
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == 0) return std::string();
  return clean_token(value).within(variable);
}

Status check_enrolment_token(std::string_view token) {
  if (token.size() < kMinTokenLength) {
    return invalid("the token has ", token.size(), " characters, and needs at least ", kMinTokenLength,
                   "; `openssl rand -hex 32` makes a good one");
  }
  if (looks_like_jwt(token)) return invalid("the token has the three dotted parts of a JWT; choose another");
  return {};
}

}  // namespace redpoll
