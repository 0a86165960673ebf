// The server's HTTP handler: it finds a request's route, checks the admin token and the origin, and runs the
// route on its job's lane.
#pragma once

#include <string>
#include <vector>

#include "services/server/api/operator_tokens.h"

namespace redpoll {

/// It answers /healthz and the dashboard's files itself, so that a busy loop does not look like a dead
/// server.
class Router final : public http::Handler {
 public:
  /// The lanes must outlive it, and be stopped before it is destroyed.
  Router(Lanes& lanes, std::vector<Route> routes, OperatorTokens tokens)
      : lanes_(lanes), routes_(std::move(routes)), tokens_(std::move(tokens)) {}

  void admit(const http::Request& head, std::function<void(http::Admission)> decide) override;
  void handle(http::Request request, http::Respond respond) override;

 private:
  struct Match {
    const Route* route = nullptr;
    std::vector<std::string> parameters;
  };

  std::variant<Match, http::Response> match(const http::Request& request) const;
  std::optional<http::Response> builtin_response(const std::vector<std::string>& path) const;
  std::string job_of(const Match& matched, const http::Request& request) const;
  void dispatch(const std::string& job, JobLoop::Work work, bool is_brief);
  void dispatch_on_replica(const std::string& job, JobLoop::Work work);
  void admit_routed(const http::Request& head, std::function<void(http::Admission)> decide);
  void handle_routed(http::Request request, http::Respond respond);
  void check_origin(const std::string& job, const std::string& origin, http::Respond respond);

  Lanes& lanes_;
  std::vector<Route> routes_;
  OperatorTokens tokens_;
};

}  // namespace redpoll
