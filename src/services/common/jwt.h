// JSON Web Tokens by which an operator's backend vouches for a device.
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

/// Whether it has a JWT's three parts. No token or credential of ours does.
bool looks_like_jwt(std::string_view bearer);

class JwtVerifier {
 public:
  /// `keys` has one or more public keys in PEM. A token must name `audience`, and `issuer` unless that is
  /// empty.
  static Result<JwtVerifier> create(std::string_view keys, std::string issuer, std::string audience);

  /// Checks the signature, then `exp` and `sub`, which are required, and `nbf`. An error never quotes the
  /// token.
  Result<JwtClaims> verify(std::string_view token, std::chrono::milliseconds now) const;

 private:
  struct Rules;
  explicit JwtVerifier(std::shared_ptr<const Rules> rules) : rules_(std::move(rules)) {}

  std::shared_ptr<const Rules> rules_;
};

}  // namespace redpoll
