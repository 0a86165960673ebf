// A whole server: one process with its state in a folder, or a replica with its state in PostgreSQL.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "services/http/server.h"
#include "services/server/own_job.h"
#include "services/unmasker/link.h"

namespace redpoll {

struct ServeOptions {
  std::vector<std::string> jobs;        // files; the stored jobs are served too
  std::vector<std::string> overrides;   // "KEY=VALUE", for each of those
  std::string state;                    // a folder, or a PostgreSQL URL
  std::string files = "redpoll-files";  // with a URL, the folder for tokens that it makes, and TensorBoard
  std::string admin_token;              // if empty, the server makes one at its first start
  std::string read_only_token;          // the same, if it also makes the admin token
  unmasker::Link::Access unmasker;
  http::Options http;  // its spool is by default that folder

  // For a program that runs the server inside itself.
  std::optional<OwnJob> own_job;
  /// Called with the server once it listens, and with null before that is destroyed.
  std::function<void(http::Server*)> on_listening = [](http::Server*) {};
};

/// Returns after SIGTERM or SIGINT, with all that it acknowledged on the disk.
Status serve(ServeOptions options);

}  // namespace redpoll
