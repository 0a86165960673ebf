// Tokens that people keep in files.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace redpoll {

/// Refuses a token that is short enough to guess, or that cannot go in a header. An error never quotes it.
Status check_token(std::string_view token);

/// A file's token, without the white space or byte-order mark around it.
Result<std::string> read_token_file(const std::string& path);

}  // namespace redpoll
