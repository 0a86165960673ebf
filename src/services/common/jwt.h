// Verifies the JSON Web Tokens by which an operator's backend vouches for a device. It calls OpenSSL itself,
// because the JWT libraries that Debian 12 packages either lack EdDSA or bring a second TLS library.
#pragma once

#include <chrono>
#include <memory>
#include <string>
#include <string_view>

#include "base/result.h"

namespace redpoll {

struct JwtClaims {
  std::string subject;                  // the device's id
  std::chrono::milliseconds expires{};  // since 1970
};

/// Whether a bearer token has a JWT's three dotted parts. Enrolment tokens and credentials never do.
bool looks_like_jwt(std::string_view bearer);

/// A job's public keys and the claims that it requires. Copies share the keys, and any thread may use one.
class JwtVerifier {
 public:
  /// `keys` has one or more public keys or certificates in PEM. A token must name `audience`, and `issuer`
  /// unless that is empty.
  static Result<JwtVerifier> create(std::string_view keys, std::string issuer, std::string audience);

  /// Checks the signature, then the claims: `exp`, `aud` and `sub` are required, and `nbf` is optional. An
  /// error never quotes the token.
  Result<JwtClaims> verify(std::string_view token, std::chrono::milliseconds now) const;

 private:
  struct Rules;
  explicit JwtVerifier(std::shared_ptr<const Rules> rules) : rules_(std::move(rules)) {}

  std::shared_ptr<const Rules> rules_;
};

}  // namespace redpoll
