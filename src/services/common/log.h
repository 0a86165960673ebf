// A service's log: one JSON object a line, on standard error. Any threads may write. No secret goes in.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/tree.h"

namespace redpoll {

enum class LogLevel : uint8_t { kDebug, kInfo, kWarning, kError };
inline constexpr std::array<const char*, 4> kLogLevelNames{"debug", "info", "warning", "error"};

/// Less severe events are left out. The default is `kInfo`.
void set_log_level(LogLevel level);
bool is_logged(LogLevel level);

/// `event` is a fixed name such as "round_closed". A warning or error that comes many times a second is
/// throttled, and the next line says how many were left out.
void log_event(LogLevel level, std::string_view event, Tree::Table fields = {});

}  // namespace redpoll
