#include "services/common/jwt_keys.h"

#include <openssl/core_names.h>
#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/param_build.h>
#include <openssl/pem.h>

#include <algorithm>
#include <array>

#include "base/base64.h"
#include "base/files.h"
#include "base/tree.h"
#include "host/charset/text_encoding.h"

namespace redpoll {
namespace {

using PublicKey = Owned<EVP_PKEY, EVP_PKEY_free>;
using KeyParameters = Owned<OSSL_PARAM_BLD, OSSL_PARAM_BLD_free>;
using BigNumber = Owned<BIGNUM, BN_free>;

constexpr int kMinRsaBits = 2048;
// These two bound the time that a signature takes to check.
constexpr size_t kMaxModulusBytes = 1025;
constexpr size_t kMaxExponentBytes = 8;
constexpr size_t kCoordinateBytes = 32;

Result<PublicKey> strong_enough(PublicKey key) {
  std::array<char, 32> curve{};
  const int type = EVP_PKEY_get_base_id(key.get());
  if (type == EVP_PKEY_EC) EVP_PKEY_get_group_name(key.get(), curve.data(), curve.size(), nullptr);
  if (type == EVP_PKEY_ED25519 || std::string_view(curve.data()) == "prime256v1" ||
      (type == EVP_PKEY_RSA && EVP_PKEY_get_bits(key.get()) >= kMinRsaBits)) {
    return key;
  }
  return unsupported("it must be RSA of ", kMinRsaBits, " bits or more, P-256 or Ed25519");
}

// Reads one block of a PEM file, which starts with its BEGIN line.
Result<PublicKey> read_pem_key(std::string_view block) {
  const std::string_view title = block.substr(0, block.find('\n'));
  if (title.find("PRIVATE") != std::string_view::npos) return invalid("it is private; give the public key");
  const Owned<BIO, BIO_free> source(BIO_new_mem_buf(block.data(), static_cast<int>(block.size())));
  pem_password_cb* no_passphrase = [](char*, int, int, void*) { return -1; };
  PublicKey key;
  if (title.find("CERTIFICATE") == std::string_view::npos) {
    key.reset(PEM_read_bio_PUBKEY(source.get(), nullptr, no_passphrase, nullptr));
  } else if (const Owned<X509, X509_free> certificate{
                 PEM_read_bio_X509(source.get(), nullptr, no_passphrase, nullptr)}) {
    key.reset(X509_get_pubkey(certificate.get()));
  }
  ERR_clear_error();
  if (!key) return invalid("it is not a public key in PEM");
  return strong_enough(std::move(key));
}

// Some providers pad their numbers, though the standard says not to.
Result<Bytes> bytes_at(const Tree& jwk, std::string_view name, size_t least, size_t most) {
  const std::string_view encoded = jwk.optional_string(name);
  Result<Bytes> bytes = from_base64(encoded.substr(0, encoded.find_last_not_of('=') + 1), Base64::kUrl);
  if (bytes.ok() && bytes->size() >= least && bytes->size() <= most) return bytes;
  return invalid("its ", quote(name), " is missing or malformed");
}

Result<BigNumber> number_at(const Tree& jwk, std::string_view name, size_t most_bytes) {
  const Bytes bytes = RP_TRY(bytes_at(jwk, name, 1, most_bytes));
  BigNumber number(BN_bin2bn(reinterpret_cast<const unsigned char*>(bytes.data()),
                             static_cast<int>(bytes.size()), nullptr));
  // With an exponent of 1, anyone could sign.
  if (number && BN_is_odd(number.get()) == 1 && BN_is_one(number.get()) == 0) return number;
  return invalid("its ", quote(name), " is no number of an RSA key");
}

// What `parameters` points to must still be alive.
Result<PublicKey> key_from(const char* type, const KeyParameters& parameters) {
  const Owned<OSSL_PARAM, OSSL_PARAM_free> list(OSSL_PARAM_BLD_to_param(parameters.get()));
  const Owned<EVP_PKEY_CTX, EVP_PKEY_CTX_free> context(EVP_PKEY_CTX_new_from_name(nullptr, type, nullptr));
  EVP_PKEY* key = nullptr;
  const bool is_made = list && context && EVP_PKEY_fromdata_init(context.get()) == 1 &&
                       EVP_PKEY_fromdata(context.get(), &key, EVP_PKEY_PUBLIC_KEY, list.get()) == 1;
  ERR_clear_error();
  if (!is_made) return invalid("its numbers are not those of a key");
  return strong_enough(PublicKey(key));
}

Result<PublicKey> rsa_key(const Tree& jwk, const KeyParameters& parameters) {
  const BigNumber modulus = RP_TRY(number_at(jwk, "n", kMaxModulusBytes));
  const BigNumber exponent = RP_TRY(number_at(jwk, "e", kMaxExponentBytes));
  OSSL_PARAM_BLD_push_BN(parameters.get(), OSSL_PKEY_PARAM_RSA_N, modulus.get());
  OSSL_PARAM_BLD_push_BN(parameters.get(), OSSL_PKEY_PARAM_RSA_E, exponent.get());
  return key_from("RSA", parameters);
}

Result<PublicKey> p256_key(const Tree& jwk, const KeyParameters& parameters) {
  Bytes point{std::byte{4}};  // uncompressed
  for (const char* name : {"x", "y"}) {
    // Some providers drop a coordinate's leading zeros.
    const Bytes coordinate = RP_TRY(bytes_at(jwk, name, 1, kCoordinateBytes));
    point.resize(point.size() + kCoordinateBytes - coordinate.size());
    append_bytes(point, coordinate);
  }
  OSSL_PARAM_BLD_push_utf8_string(parameters.get(), OSSL_PKEY_PARAM_GROUP_NAME, "prime256v1", 0);
  OSSL_PARAM_BLD_push_octet_string(parameters.get(), OSSL_PKEY_PARAM_PUB_KEY, point.data(), point.size());
  return key_from("EC", parameters);
}

Result<PublicKey> ed25519_key(const Tree& jwk, const KeyParameters& parameters) {
  const Bytes point = RP_TRY(bytes_at(jwk, "x", kCoordinateBytes, kCoordinateBytes));
  OSSL_PARAM_BLD_push_octet_string(parameters.get(), OSSL_PKEY_PARAM_PUB_KEY, point.data(), point.size());
  return key_from("ED25519", parameters);
}

bool is_for_signatures(const Tree& jwk) {
  if (jwk.find_non_null("use") != nullptr && jwk.optional_string("use") != "sig") return false;
  const auto* operations = jwk.find_as<Tree::List>("key_ops");
  return operations == nullptr || operations->empty() ||
         std::ranges::any_of(*operations, [](const Tree& one) {
           return one.as<std::string>() != nullptr && *one.as<std::string>() == "verify";
         });
}

Result<PublicKey> read_jwk(const Tree& jwk) {
  if (!is_for_signatures(jwk)) return unsupported("it is not for signatures");
  const KeyParameters parameters(OSSL_PARAM_BLD_new());
  if (!parameters) return Error{ErrorKind::kIo, "out of memory"};
  const auto is = [&](std::string_view type, std::string_view curve, std::string_view algorithm) {
    return jwk.optional_string("kty") == type && jwk.optional_string("crv") == curve &&
           (jwk.find_non_null("alg") == nullptr || jwk.optional_string("alg") == algorithm);
  };
  if (is("RSA", "", "RS256") || is("RSA", "", "PS256")) return rsa_key(jwk, parameters);
  if (is("EC", "P-256", "ES256")) return p256_key(jwk, parameters);
  if (is("OKP", "Ed25519", "EdDSA")) return ed25519_key(jwk, parameters);
  return unsupported("it is not for RS256, PS256, ES256 or EdDSA");
}

Tree public_part(const Tree& jwk) {
  Tree::Table part;
  for (const char* name : {"kty", "kid", "alg", "crv", "n", "e", "x", "y"}) {
    if (const auto* value = jwk.find_as<std::string>(name)) part.emplace_back(name, *value);
  }
  return part;
}

}  // namespace

Result<std::vector<JwtKey>> read_pem_keys(std::string_view pem) {
  constexpr std::string_view kBegin = "-----BEGIN ";
  std::vector<JwtKey> keys;
  for (size_t start = pem.find(kBegin); start != std::string_view::npos;) {
    const size_t next = pem.find(kBegin, start + 1);
    PublicKey key = RP_TRY(read_pem_key(pem.substr(start, next - start)).within("key ", keys.size() + 1));
    keys.push_back({.key = std::move(key)});
    start = next;
  }
  if (keys.empty()) return invalid("expected a public key in PEM, which starts with ", kBegin, "PUBLIC KEY");
  return keys;
}

Result<KeySet> read_key_set(std::string_view json) {
  const Result<Tree> tree = parse_json(json, kMaxKeySetBytes);
  const auto* all = tree.ok() ? tree->find_as<Tree::List>("keys") : nullptr;
  if (all == nullptr) {
    const bool is_discovery = tree.ok() && tree->find("jwks_uri") != nullptr;
    return invalid(is_discovery ? "it describes a provider; give the URL that it has as 'jwks_uri'"
                                : "it is no JWKS, which is a JSON object with a list of 'keys'");
  }
  if (all->size() > kMaxKeysInSet) return invalid("it has more than the limit of ", kMaxKeysInSet, " keys");
  KeySet set;
  Tree::List kept;
  std::string objection;
  for (const Tree& jwk : *all) {
    if (jwk.find_non_null("d") != nullptr)
      return invalid("it holds a private key, which a server must not keep; give it only the public one");
    Result<PublicKey> key = read_jwk(jwk);
    if (!key.ok()) {
      objection = "; of the last, " + key.error().message;
      continue;
    }
    set.keys.push_back(
        {std::move(*key), std::string(jwk.optional_string("kid")), std::string(jwk.optional_string("alg"))});
    kept.push_back(public_part(jwk));
  }
  if (set.keys.empty()) return invalid("it has no key that can be used", objection);
  set.json = to_json(table_of("keys", std::move(kept)));
  return set;
}

Result<KeySet> read_key_set_file(const std::string& path) {
  const Bytes content = RP_TRY(read_file(path, kMaxKeySetBytes));
  return read_key_set(RP_TRY(decode_text(std::string(as_text(content))).within(path))).within(path);
}

}  // namespace redpoll
