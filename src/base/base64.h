// Bytes as base64 text (RFC 4648). Not for secret keys: its time depends on the data. libsodium's does not,
// but whole models pass through here on their way to and from FLARE, and on 12 MB libsodium measured 13 times
// slower at encoding (0.33 against 4.4 GB/s) and 5 times at decoding.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll {

enum class Base64 : uint8_t {
  kStandard,  // with '+' and '/'; padding may be left out
  kUrl,       // with '-' and '_' and never padded, as in a JWT
};

/// Standard and padded.
std::string to_base64(ByteView bytes);
void append_base64(std::string& out, ByteView bytes);

/// Refuses white space, and a last digit whose unused bits are not zero.
Result<Bytes> from_base64(std::string_view encoded, Base64 variant = Base64::kStandard);

}  // namespace redpoll
