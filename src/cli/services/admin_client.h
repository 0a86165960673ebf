// Calls to a server's admin routes.
#pragma once

#include <string>

#include "base/tree.h"
#include "cli/services/job.h"
#include "services/http/client.h"

namespace redpoll {

class AdminClient {
 public:
  static Result<AdminClient> create(const JobOptions& options);

  /// `request.path` follows /v1/admin/jobs. A refusal, or a reply that was cut, is an error; one of kind
  /// `kIo` may pass.
  Result<HttpReply> send(HttpRequest request);
  /// The same, for a reply that is a JSON object.
  Result<Tree> ask(HttpRequest request);

  const std::string& server() const { return http_.server(); }

 private:
  AdminClient(HttpClient http, std::string token) : http_(std::move(http)), token_(std::move(token)) {}

  Error error_in(const HttpReply& reply) const;

  HttpClient http_;
  std::string token_;
};

}  // namespace redpoll
