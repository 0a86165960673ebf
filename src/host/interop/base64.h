// Bytes as text, in the standard alphabet with padding.
#pragma once

#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll {

std::string to_base64(ByteView bytes);
Result<Bytes> from_base64(std::string_view letters);

}  // namespace redpoll
