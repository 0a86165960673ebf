// The unmasker's HTTP service. It is the second party of secure aggregation: it alone can open devices'
// seeds, and it gives a server only the sum of enough masks.
#pragma once

#include "services/http/server.h"

namespace redpoll::unmasker {

struct Options {
  std::string state;          // the folder
  std::string token;          // that servers must show; if empty, the folder's, which the first start makes
  int64_t min_threshold = 2;  // the fewest tasks in a sum
  double min_noise = 0;       // the least noise multiplier for one turn; 0 for no such demand
  http::Options http{.port = 4322};
};

/// In hexadecimal. It makes the key if there is none, and works while the unmasker runs.
Result<std::string> public_key(const std::string& state);

/// Returns after SIGTERM or SIGINT.
Status run(Options options);

}  // namespace redpoll::unmasker
