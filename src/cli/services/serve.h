// `redpoll serve`, for a program that runs it inside itself.
#pragma once

#include "services/server/serve.h"

namespace redpoll {

/// Reads the command's `options` and its environment variables into `start`, and serves.
Status serve_as_the_command(ServeOptions start, std::vector<std::string> options);

}  // namespace redpoll
