// Verifies the JSON Web Tokens by which an identity provider vouches for a user. It calls OpenSSL itself,
// because the JWT libraries that Debian 12 packages either lack EdDSA or bring a second TLS library.
#pragma once

#include <chrono>
#include <optional>

#include "services/common/jwt_keys.h"

namespace redpoll {

struct JwtClaims {
  std::string subject;                  // the user
  std::chrono::milliseconds expires{};  // since 1970
};

/// Whether a bearer token has a JWT's three dotted parts. Enrolment tokens and credentials never do.
bool looks_like_jwt(std::string_view bearer);

/// A job's public keys and the claims that it requires. Any thread may use one.
struct JwtVerifier {
  std::vector<JwtKey> keys;
  std::string issuer;  // empty for any
  std::string audience;

  /// Checks the signature, then the claims: `exp`, `aud` and `sub` are required, and `nbf` is optional. An
  /// error never quotes the token.
  Result<JwtClaims> verify(std::string_view token, std::chrono::milliseconds now) const;

  /// The token's `kid`, if no key has that and the token's claims would pass. A newer key may have signed it.
  std::optional<std::string> unknown_key_id(std::string_view token, std::chrono::milliseconds now) const;
};

}  // namespace redpoll
