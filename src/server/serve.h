// A whole server: one process with its state in one folder.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "server/http/server.h"
#include "server/unmasker/link.h"

namespace redpoll {

struct ServeOptions {
  std::vector<std::string> jobs;       // files; the stored jobs are served too
  std::vector<std::string> overrides;  // "KEY=VALUE", for each of those
  std::string state;                   // the folder
  std::string admin_token;             // if empty, the server makes one at its first start
  unmasker::Link::Access unmasker;
  http::Options http;  // its spool is by default the state folder
};

/// Returns after SIGTERM or SIGINT, with all that it acknowledged on the disk.
Status serve(ServeOptions options);

}  // namespace redpoll
