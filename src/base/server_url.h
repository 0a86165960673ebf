// Which servers a client may talk to. Every SDK and command asks here before it connects.
#pragma once

#include <string_view>

#include "base/result.h"

namespace redpoll {

/// Whether the URL's host is written as `localhost`, `[::1]` or four decimal numbers that start with 127. Any
/// other spelling counts as remote, so that no HTTP library can read a different host from the same text.
bool is_loopback_url(std::string_view url);

/// Refuses a URL that is not http or https, and plain HTTP beyond loopback unless it is allowed. No error
/// quotes the URL, which may hold a password.
Status check_server_url(std::string_view url, bool allow_plain_http);

}  // namespace redpoll
