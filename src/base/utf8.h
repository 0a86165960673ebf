// Checking that text is UTF-8. Names travel on into JSON and Python, which both refuse any other.
#pragma once

#include <string_view>

#include "base/result.h"

namespace redpoll {

/// Refuses stray bytes, overlong forms and surrogates. The error calls the text `what`.
Status check_utf8(std::string_view bytes, std::string_view what);

}  // namespace redpoll
