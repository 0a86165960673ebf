// Telling formats apart by their first bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"

namespace redpoll {

constexpr std::string_view kRedpollMagic = "REDPOLL\n";

/// "redpoll", "pte" or "safetensors". The rest of the file may still be damaged.
std::optional<std::string> format_of(ByteView bytes);

}  // namespace redpoll
