// The options of the commands that listen.
#pragma once

#include "cli/arguments.h"
#include "services/http/server.h"

namespace redpoll {

/// The address, TLS and the log's level.
void declare_listening(Command& command, http::Options& http);

/// Refuses options that do not go together.
Status check_listening(const http::Options& http);

}  // namespace redpoll
