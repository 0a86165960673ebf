#include "cli/services/owner_key.h"

#include <sodium.h>

#include <cerrno>
#include <chrono>
#include <cmath>
#include <system_error>

#include "base/files.h"
#include "base/platform/files.h"
#include "host/charset/text_encoding.h"
#include "services/server/core/signing.h"

namespace redpoll {
namespace {

// So that the secret key and the public one cannot be taken for each other.
constexpr std::string_view kSecretKeyLabel = "redpoll-secret-key-";

}  // namespace

OwnerKey::OwnerKey(const Key& seed) {
  static_assert(sizeof(secret_) == crypto_sign_SECRETKEYBYTES && sizeof(seed) == crypto_sign_SEEDBYTES);
  RP_CHECK(sodium_init() >= 0);
  crypto_sign_seed_keypair(public_key_.data(), secret_.data(), seed.data());
}

Result<OwnerKey> OwnerKey::create(const std::string& path) {
  const Key seed = fresh_key();
  const platform::Descriptor file = platform::open_file(path, platform::Access::kCreate);
  if (!file.is_open() && errno == EEXIST)
    return invalid(path, ": it exists, and a key is never overwritten; name another file");
  if (file.is_open() &&
      platform::write_all(file.get(), bytes_of(text(kSecretKeyLabel, to_hex(seed), "\n"))) &&
      platform::sync_file(file.get()))
    return OwnerKey(seed);
  Error failure{ErrorKind::kIo, text(path, ": ", std::generic_category().message(errno))};
  if (file.is_open()) platform::remove_file(path);
  return failure;
}

Result<OwnerKey> OwnerKey::read(const std::string& path) {
  constexpr uint64_t kMaxKeyFile = 4096;
  constexpr std::string_view kBlanks = " \t\r\n";
  const Bytes file = RP_TRY(read_file(path, kMaxKeyFile));
  std::string content = RP_TRY(decode_text(std::string(as_text(file))).within(path));
  content.erase(content.find_last_not_of(kBlanks) + 1);
  content.erase(0, content.find_first_not_of(kBlanks));
  if (!content.starts_with(kSecretKeyLabel))
    return invalid(path, ": it is not a secret key; `redpoll sign --new-key FILE` makes one");
  return OwnerKey(
      RP_TRY(key_from_hex(content.substr(kSecretKeyLabel.size())).within(path, ": it is damaged")));
}

std::string OwnerKey::sign(protocol::Subject subject, const Tree& statement, int64_t expires) const {
  Tree::Table dated = *statement.as<Tree::Table>();
  dated.emplace(dated.begin(), "expires", expires);
  const std::string json = to_json(std::move(dated));
  const std::string message = protocol::message_to_sign(subject, json);
  std::array<unsigned char, crypto_sign_BYTES> signature{};
  crypto_sign_detached(signature.data(), nullptr, reinterpret_cast<const unsigned char*>(message.data()),
                       message.size(), secret_.data());
  return text(public_key(), " ", to_hex(std::as_bytes(std::span(signature))), " ", json, "\n");
}

Result<std::vector<OwnerKey>> read_owner_key_files(std::span<const std::string> paths) {
  if (paths.size() > kMaxSigningKeys) return invalid("at most ", kMaxSigningKeys, " keys can sign");
  std::vector<OwnerKey> keys;
  for (const std::string& path : paths) keys.push_back(RP_TRY(OwnerKey::read(path)));
  return keys;
}

int64_t expiry_after(double days) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  return std::llround(std::ceil(now.count() + days * 86'400));
}

}  // namespace redpoll
