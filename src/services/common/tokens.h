// Tokens that people choose, and keep in files or the environment. An error never quotes one.
#pragma once

#include <string>
#include <string_view>

#include "base/result.h"

namespace redpoll {

/// The token without the white space around it. Refuses one that cannot go in a header.
Result<std::string> clean_token(std::string_view written);

/// The same for the content of a file, which may have a byte-order mark.
Result<std::string> read_token_file(const std::string& path);

/// The token in the file or, if `path` is empty, in the environment variable. Empty if that is not set
/// either.
Result<std::string> find_token(const std::string& path, const char* variable);

/// Refuses a token that is short enough to guess, or that would be taken for a JWT.
Status check_enrolment_token(std::string_view token);

}  // namespace redpoll
