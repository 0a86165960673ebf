// Request targets and queries.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"
#include "services/http/message.h"

namespace redpoll::http {

/// Fills in the request's path and query, without empty segments or nameless arguments. Characters that
/// should have been escaped, such as `[` or UTF-8, stand for themselves. A bad escape or `%00` is an error.
Status read_target(std::string_view target, Request& request);

/// The `name=value` pairs of a query that a client may not have escaped at all, so that a `%` which starts no
/// escape stands for itself. A `+` is a space.
Fields read_lenient_query(std::string_view query);
/// The same for one value.
std::string decode_leniently(std::string_view value);

}  // namespace redpoll::http
