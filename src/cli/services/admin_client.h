// The client of a server's admin routes.
#pragma once

#include "services/http/client.h"

namespace redpoll {

/// For how long a client waits for a server that has gone.
constexpr std::chrono::seconds kMaxOutage{60};

class AdminClient {
 public:
  /// The admin token is `given`, or else comes from `token_file`, or else from REDPOLL_ADMIN_TOKEN.
  static Result<AdminClient> create(const HttpClient::Options& options, const std::string& token_file,
                                    std::string_view given = {});

  /// `request.path` follows /v1/admin/jobs. A refusal, or a reply that was cut, is an error; after one of
  /// kind `kIo` a retry may succeed.
  Result<HttpReply> send(HttpRequest request);
  /// The same, for a reply that is a JSON object.
  Result<Tree> fetch_json(HttpRequest request);

  /// The same, sent again until a server that was cut off is back. It fails at once if there is none.
  Result<Tree> fetch_patiently(HttpRequest request);
  /// For a change, to a server that has just answered. It is sent again in the same way, with one
  /// Idempotency-Key, and so happens once.
  Result<Tree> order(HttpRequest request);

  /// Sends a model's base, unless the server has it. Returns whether it was sent.
  Result<bool> store_base(const std::string& sha256, Pieces base, std::chrono::seconds timeout);

  const std::string& server() const { return http_.server(); }

 private:
  AdminClient(HttpClient http, std::string token) : http_(std::move(http)), token_(std::move(token)) {}

  Result<HttpReply> send_to(std::string_view root, HttpRequest request);
  Result<Tree> persist(HttpRequest request, bool is_order);
  Result<Tree> object_in(const HttpReply& reply) const;
  Error error_in(const HttpReply& reply) const;

  HttpClient http_;
  std::string token_;
};

}  // namespace redpoll
