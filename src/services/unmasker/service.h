// The unmasker as a process.
#pragma once

#include "services/http/server.h"

namespace redpoll::unmasker {

struct Options {
  std::string state;  // the folder
  std::string token;  // that servers must show; if empty, the one in the folder, which is made at first
  int64_t min_threshold = 2;
  http::Options http{.port = 4322};
};

/// In hexadecimal. It makes the key if there is none, and works while the unmasker runs.
Result<std::string> public_key(const std::string& state);

/// Returns after SIGTERM or SIGINT.
Status run(Options options);

}  // namespace redpoll::unmasker
