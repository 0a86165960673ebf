// Tokens and credentials: made from the system's random source, kept only as hashes, compared in constant
// time.
#pragma once

#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll {

/// So many random bytes, in hexadecimal.
std::string random_hex(size_t bytes);

/// 256 random bits.
inline std::string new_secret() { return random_hex(32); }

/// In hexadecimal.
std::string sha256_hex(ByteView bytes);

/// What is stored in place of a secret.
inline std::string hash_secret(std::string_view secret) { return sha256_hex(bytes_of(secret)); }

/// Whether `hash` is that of `secret`, in constant time. False if `hash` is empty.
bool secret_matches(std::string_view secret, std::string_view hash);

}  // namespace redpoll
