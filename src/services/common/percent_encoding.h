// Percent-encoding, as in URLs. libcurl does the work.
#pragma once

#include <string>
#include <string_view>

namespace redpoll {

/// Any text as one segment of a path, or one value of a query. Letters, digits and `-._~` stay as they are.
std::string url_encoded(std::string_view plain);

/// A `%` that starts no escape stands for itself.
std::string url_decoded(std::string_view encoded);

}  // namespace redpoll
