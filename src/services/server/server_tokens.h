// The tokens that a server makes when it starts, and writes to files in its folder.
#pragma once

#include "services/server/api/operator_tokens.h"
#include "services/server/serve.h"
#include "services/server/server_folder.h"

namespace redpoll {

/// Writes a new token to the file, logs `event`, and gives the token's hash.
Result<std::string> make_token(const std::string& path, std::string_view event);

/// Those that `options` gives, or else the stored ones, which are made if there are none. A server that is
/// given its admin token makes neither.
Result<OperatorTokens> store_operator_tokens(Jobs& jobs, const Transaction& transaction,
                                             const ServeOptions& options, const ServerFolder& folder);

}  // namespace redpoll
