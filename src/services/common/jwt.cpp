#include "services/common/jwt.h"

#include <openssl/ec.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/rsa.h>

#include <algorithm>
#include <array>

#include "base/base64.h"
#include "base/tree.h"

namespace redpoll {

template <auto Free>
struct OpenSslDeleter {
  void operator()(auto* object) const { Free(object); }
};
template <class T, auto Free>
using Owned = std::unique_ptr<T, OpenSslDeleter<Free>>;
using IssuerKey = Owned<EVP_PKEY, EVP_PKEY_free>;

namespace {

constexpr size_t kMaxJwtBytes = 8192;
constexpr int kMinRsaBits = 2048;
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

/// Reads one block of a PEM file, which starts with its BEGIN line.
Result<IssuerKey> read_key(std::string_view block) {
  const std::string_view title = block.substr(0, block.find('\n'));
  if (title.find("PRIVATE") != std::string_view::npos) return invalid("it is private; give the public key");
  const Owned<BIO, BIO_free> source(BIO_new_mem_buf(block.data(), static_cast<int>(block.size())));
  pem_password_cb* no_passphrase = [](char*, int, int, void*) { return -1; };
  IssuerKey key;
  if (title.find("CERTIFICATE") == std::string_view::npos) {
    key.reset(PEM_read_bio_PUBKEY(source.get(), nullptr, no_passphrase, nullptr));
  } else if (const Owned<X509, X509_free> certificate{
                 PEM_read_bio_X509(source.get(), nullptr, no_passphrase, nullptr)}) {
    key.reset(X509_get_pubkey(certificate.get()));
  }
  ERR_clear_error();
  if (!key) return invalid("it is not a public key in PEM");

  std::array<char, 32> curve{};
  const int type = EVP_PKEY_get_base_id(key.get());
  if (type == EVP_PKEY_EC) EVP_PKEY_get_group_name(key.get(), curve.data(), curve.size(), nullptr);
  if (type == EVP_PKEY_ED25519 || std::string_view(curve.data()) == "prime256v1" ||
      (type == EVP_PKEY_RSA && EVP_PKEY_get_bits(key.get()) >= kMinRsaBits)) {
    return key;
  }
  return unsupported("it must be RSA of ", kMinRsaBits, " bits or more, P-256 or Ed25519");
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

bool is_signed_by(const IssuerKey& key, const Algorithm& algorithm, std::string_view message,
                  std::string_view signature) {
  if (EVP_PKEY_get_base_id(key.get()) != algorithm.key_type) return false;
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> context(EVP_MD_CTX_new());
  EVP_PKEY_CTX* settings = nullptr;
  const bool valid =
      context &&
      EVP_DigestVerifyInit_ex(context.get(), &settings, algorithm.digest, nullptr, nullptr, key.get(),
                              nullptr) == 1 &&
      (!algorithm.pss || (EVP_PKEY_CTX_set_rsa_padding(settings, RSA_PKCS1_PSS_PADDING) == 1 &&
                          EVP_PKEY_CTX_set_rsa_pss_saltlen(settings, RSA_PSS_SALTLEN_DIGEST) == 1)) &&
      EVP_DigestVerify(context.get(), octets(signature), signature.size(), octets(message), message.size()) ==
          1;
  ERR_clear_error();
  return valid;
}

Status check_signature(std::string_view token, const std::vector<IssuerKey>& keys) {
  const Tree header = RP_TRY(read_part(token.substr(0, token.find('.'))));
  const auto* algorithm = std::ranges::find(kAlgorithms, header.optional_string("alg"), &Algorithm::name);
  if (algorithm == kAlgorithms.end())
    return invalid("the JWT must be signed with RS256, PS256, ES256 or EdDSA");
  if (header.find("crit") != nullptr) return invalid("the JWT needs an extension that is not supported");

  const std::string_view message = token.substr(0, token.rfind('.'));
  std::string signature = RP_TRY(from_base64url(token.substr(message.size() + 1)));
  if (algorithm->key_type == EVP_PKEY_EC) signature = ecdsa_in_der(signature);
  for (const IssuerKey& key : keys) {
    if (is_signed_by(key, *algorithm, message, signature)) return {};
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

}  // namespace

struct JwtVerifier::Rules {
  std::vector<IssuerKey> keys;
  std::string issuer;
  std::string audience;
};

bool looks_like_jwt(std::string_view bearer) { return std::ranges::count(bearer, '.') == 2; }

Result<JwtVerifier> JwtVerifier::create(std::string_view keys, std::string issuer, std::string audience) {
  constexpr std::string_view kBegin = "-----BEGIN ";
  Rules rules{.issuer = std::move(issuer), .audience = std::move(audience)};
  for (size_t start = keys.find(kBegin); start != std::string_view::npos;) {
    const size_t next = keys.find(kBegin, start + 1);
    rules.keys.push_back(
        RP_TRY(read_key(keys.substr(start, next - start)).within("key ", rules.keys.size() + 1)));
    start = next;
  }
  if (rules.keys.empty())
    return invalid("expected a public key in PEM, which starts with ", kBegin, "PUBLIC KEY");
  return JwtVerifier(std::make_shared<const Rules>(std::move(rules)));
}

Result<JwtClaims> JwtVerifier::verify(std::string_view token, std::chrono::milliseconds now) const {
  if (!looks_like_jwt(token)) return invalid("a JWT has three parts");
  if (token.size() > kMaxJwtBytes)
    return invalid("the JWT is longer than the limit of ", kMaxJwtBytes, " bytes");
  RP_TRY(check_signature(token, rules_->keys));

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
  const Tree* audience = claims.find("aud");
  if (audience == nullptr || !names_audience(*audience, rules_->audience))
    return invalid("the JWT's 'aud' is not this job's audience");
  if (!rules_->issuer.empty() && claims.optional_string("iss") != rules_->issuer)
    return invalid("the JWT's 'iss' is not this job's issuer");
  const std::string subject(claims.optional_string("sub"));
  if (subject.empty()) return invalid("the JWT needs the device's id in 'sub'");
  const auto expires = static_cast<int64_t>(1000 * std::min(*expiry->number(), kMaxSeconds));
  return JwtClaims{.subject = subject, .expires = std::chrono::milliseconds(expires)};
}

}  // namespace redpoll
