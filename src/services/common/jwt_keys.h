// The public keys that sign JWTs, from PEM or from a provider's JSON Web Key Set (RFC 7517).
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

struct evp_pkey_st;

namespace redpoll {

/// Holds an object of OpenSSL's.
template <class T, auto Free>
struct OpenSslDeleter {
  void operator()(T* object) const { Free(object); }
};
template <class T, auto Free>
using Owned = std::unique_ptr<T, OpenSslDeleter<T, Free>>;

/// RSA of 2,048 bits or more, P-256 or Ed25519.
struct JwtKey {
  std::shared_ptr<evp_pkey_st> key;
  std::string id;         // its `kid`; if empty, it serves a token with any
  std::string algorithm;  // the only one that it may be used for; empty for any of its type
};

/// One or more public keys or certificates.
Result<std::vector<JwtKey>> read_pem_keys(std::string_view pem);

constexpr size_t kMaxKeySetBytes = 256 << 10;
constexpr size_t kMaxKeysInSet = 100;

struct KeySet {
  std::vector<JwtKey> keys;  // at least one
  std::string json;          // a key set of those alone, and so without any secret of the rest
};

/// Skips keys that are not for signatures, or are of another kind, too weak or malformed. Refuses a set that
/// has no other, or that holds a private key. An error never quotes a key.
Result<KeySet> read_key_set(std::string_view json);
/// The same for the content of a file, which may have a byte-order mark.
Result<KeySet> read_key_set_file(const std::string& path);

}  // namespace redpoll
