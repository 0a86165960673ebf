// The client of a server's admin routes.
#pragma once

#include "services/http/client.h"

namespace redpoll {

class AdminClient {
 public:
  /// The admin token comes from `token_file` or, if that is empty, from REDPOLL_ADMIN_TOKEN.
  static Result<AdminClient> create(const HttpClient::Options& options, const std::string& token_file);

  /// `request.path` follows /v1/admin/jobs. A refusal, or a reply that was cut, is an error; after one of
  /// kind `kIo` a retry may succeed.
  Result<HttpReply> send(HttpRequest request);
  /// The same, for a reply that is a JSON object.
  Result<Tree> fetch_json(HttpRequest request);

  /// Sends a model's base, unless the server has it. Returns whether it was sent.
  Result<bool> store_base(const std::string& sha256, Pieces base, std::chrono::seconds timeout);

  const std::string& server() const { return http_.server(); }

 private:
  AdminClient(HttpClient http, std::string token) : http_(std::move(http)), token_(std::move(token)) {}

  Result<HttpReply> send_to(std::string_view root, HttpRequest request);
  Error error_in(const HttpReply& reply) const;

  HttpClient http_;
  std::string token_;
};

}  // namespace redpoll
