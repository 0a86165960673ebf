// One spelling for each name: "é" may be saved as one character, or as "e" and an accent.
#pragma once

#include <string>
#include <string_view>

namespace redpoll {

/// In Unicode's normal form C. Text that is not UTF-8, or has over 4,096 bytes, is left as it is.
std::string normalised(std::string_view name);

/// For matching names: in normal form KC, which makes no-break spaces and full-width letters plain, and with
/// its letter case folded.
std::string folded(std::string_view name);

/// Empty for a number that is no character.
std::string utf8_of(char32_t code);

}  // namespace redpoll
