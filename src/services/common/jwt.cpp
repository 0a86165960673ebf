#include "services/common/jwt.h"

#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/rsa.h>

#include <algorithm>
#include <array>

#include "base/base64.h"
#include "base/tree.h"

namespace redpoll {

namespace {

constexpr size_t kMaxJwtBytes = 8192;
constexpr size_t kP256Bytes = 32;
/// Leeway for `nbf`: the backend's clock may be ahead of ours, and a token is often used at once.
constexpr double kLeewaySeconds = 60;
/// Later times are cut to this, so that they fit an integer of milliseconds.
constexpr double kMaxSeconds = 1e12;

/// A signature algorithm that a token may name. Each needs its own type of key, and there is no "none" and no
/// HMAC, so a token cannot have a key used for another algorithm than its own.
struct Algorithm {
  std::string_view name;
  int key_type;
  const char* digest;
  bool pss = false;
};
constexpr std::array<Algorithm, 4> kAlgorithms{{{"RS256", EVP_PKEY_RSA, "SHA256"},
                                                {"PS256", EVP_PKEY_RSA, "SHA256", true},
                                                {"ES256", EVP_PKEY_EC, "SHA256"},
                                                {"EdDSA", EVP_PKEY_ED25519, nullptr}}};

const unsigned char* octets(std::string_view bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}

Result<std::string> from_base64url(std::string_view encoded) {
  const Result<Bytes> decoded = from_base64(encoded, Base64::kUrl);
  if (!decoded.ok()) return invalid("the JWT is not in base64url");
  return std::string(as_text(*decoded));
}

Result<Tree> read_part(std::string_view encoded) {
  Result<Tree> part = parse_json(RP_TRY(from_base64url(encoded)));
  if (!part.ok() || part->as<Tree::Table>() == nullptr) return invalid("a part of the JWT is no JSON object");
  return part;
}

/// A JWT has ECDSA's two numbers side by side, and OpenSSL wants them in DER.
std::string ecdsa_in_der(std::string_view signature) {
  const Owned<ECDSA_SIG, ECDSA_SIG_free> pair(ECDSA_SIG_new());
  if (signature.size() != 2 * kP256Bytes || !pair) return "";
  ECDSA_SIG_set0(pair.get(), BN_bin2bn(octets(signature), kP256Bytes, nullptr),
                 BN_bin2bn(octets(signature) + kP256Bytes, kP256Bytes, nullptr));
  std::array<unsigned char, 2 * kP256Bytes + 8> der{};
  unsigned char* end = der.data();
  i2d_ECDSA_SIG(pair.get(), &end);
  return {der.data(), end};
}

bool is_signed_by(const JwtKey& key, const Algorithm& algorithm, std::string_view message,
                  std::string_view signature) {
  if (EVP_PKEY_get_base_id(key.key.get()) != algorithm.key_type) return false;
  if (!key.algorithm.empty() && key.algorithm != algorithm.name) return false;
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  EVP_PKEY_CTX* settings = nullptr;
  const bool valid =
      context &&
      EVP_DigestVerifyInit_ex(context.get(), &settings, algorithm.digest, nullptr, nullptr, key.key.get(),
                              nullptr) == 1 &&
      (!algorithm.pss || (EVP_PKEY_CTX_set_rsa_padding(settings, RSA_PKCS1_PSS_PADDING) == 1 &&
                          EVP_PKEY_CTX_set_rsa_pss_saltlen(settings, RSA_PSS_SALTLEN_DIGEST) == 1)) &&
      EVP_DigestVerify(context.get(), octets(signature), signature.size(), octets(message), message.size()) ==
          1;
  ERR_clear_error();
  return valid;
}

Result<Tree> header_of(std::string_view token) {
  if (!looks_like_jwt(token)) return invalid("a JWT has three parts");
  if (token.size() > kMaxJwtBytes)
    return invalid("the JWT is longer than the limit of ", kMaxJwtBytes, " bytes");
  return read_part(token.substr(0, token.find('.')));
}

Status check_signature(std::string_view token, const std::vector<JwtKey>& keys) {
  const Tree header = RP_TRY(header_of(token));
  const auto* algorithm = std::ranges::find(kAlgorithms, header.optional_string("alg"), &Algorithm::name);
  if (algorithm == kAlgorithms.end())
    return invalid("the JWT must be signed with RS256, PS256, ES256 or EdDSA");
  if (header.find("crit") != nullptr) return invalid("the JWT needs an extension that is not supported");

  const std::string_view message = token.substr(0, token.rfind('.'));
  std::string signature = RP_TRY(from_base64url(token.substr(message.size() + 1)));
  if (algorithm->key_type == EVP_PKEY_EC) signature = ecdsa_in_der(signature);
  const std::string_view id = header.optional_string("kid");
  for (const JwtKey& key : keys) {
    const bool is_named = id.empty() || key.id.empty() || key.id == id;
    if (is_named && is_signed_by(key, *algorithm, message, signature)) return {};
  }
  return invalid("the JWT is not signed by a key of this job");
}

/// The claim `aud` is one name, or a list of them.
bool names_audience(const Tree& claim, const std::string& audience) {
  const auto* list = claim.as<Tree::List>();
  return std::ranges::any_of(
      list != nullptr ? std::span(*list) : std::span(&claim, 1), [&](const Tree& name) {
        return name.as<std::string>() != nullptr && *name.as<std::string>() == audience;
      });
}

Result<JwtClaims> checked_claims(std::string_view token, const JwtVerifier& rules,
                                 std::chrono::milliseconds now) {
  const size_t start = token.find('.') + 1;
  const Tree claims = RP_TRY(read_part(token.substr(start, token.rfind('.') - start)));
  const double seconds = std::chrono::duration<double>(now).count();
  const Tree* expiry = claims.find("exp");
  if (expiry == nullptr || !expiry->number()) return invalid("the JWT needs a time in 'exp'");
  if (*expiry->number() <= seconds) return invalid("the JWT has expired");
  if (const Tree* from = claims.find("nbf");
      from && from->number().value_or(kMaxSeconds) > seconds + kLeewaySeconds) {
    return invalid("the JWT is not valid yet");
  }
  // An access token of Amazon Cognito names its app only as the client.
  const Tree* audience = claims.find(claims.find("aud") != nullptr ? "aud" : "client_id");
  if (audience == nullptr || !names_audience(*audience, rules.audience))
    return invalid("the JWT's 'aud' is not this job's audience");
  if (!rules.issuer.empty() && claims.optional_string("iss") != rules.issuer)
    return invalid("the JWT's 'iss' is not this job's issuer");
  const std::string subject(claims.optional_string("sub"));
  if (subject.empty()) return invalid("the JWT needs its user in 'sub'");
  const auto expires = static_cast<int64_t>(1000 * std::min(*expiry->number(), kMaxSeconds));
  return JwtClaims{.subject = subject, .expires = std::chrono::milliseconds(expires)};
}

}  // namespace

bool looks_like_jwt(std::string_view bearer) { return std::ranges::count(bearer, '.') == 2; }

Result<JwtClaims> JwtVerifier::verify(std::string_view token, std::chrono::milliseconds now) const {
  RP_TRY(check_signature(token, keys));
  return checked_claims(token, *this, now);
}

std::optional<std::string> JwtVerifier::unknown_key_id(std::string_view token,
                                                       std::chrono::milliseconds now) const {
  const Result<Tree> header = header_of(token);
  if (!header.ok() || !checked_claims(token, *this, now).ok()) return std::nullopt;
  std::string id(header->optional_string("kid"));
  const bool is_supported =
      std::ranges::count(kAlgorithms, header->optional_string("alg"), &Algorithm::name) > 0;
  // Without any key, the provider has never been reached.
  if (!is_supported || (id.empty() && !keys.empty()) || std::ranges::count(keys, id, &JwtKey::id) > 0)
    return std::nullopt;
  return id;
}

}  // namespace redpoll
