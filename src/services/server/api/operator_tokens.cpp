#include "services/server/api/operator_tokens.h"

#include <algorithm>

#include "services/common/log.h"
#include "services/common/secrets.h"

namespace redpoll {
namespace {

// A new route is closed to the read-only token until it is listed here. None of these gives a model away.
constexpr std::string_view kReadable[] = {"/v1/admin/access",
                                          "/metrics",
                                          "/v1/admin/jobs",
                                          "/v1/admin/jobs/{}",
                                          "/v1/admin/jobs/{}/events",
                                          "/v1/admin/jobs/{}/rounds",
                                          "/v1/admin/jobs/{}/settings",
                                          "/v1/admin/jobs/{}/versions"};

}  // namespace

std::optional<http::Response> OperatorTokens::check(const Route& route, const http::Request& request) const {
  if (!route.admin || secret_matches(bearer_of(request), admin_hash)) return std::nullopt;
  if (!secret_matches(bearer_of(request), read_only_hash)) {
    log_event(LogLevel::kWarning, "admin_refused", {{"peer", request.peer}});
    return http::refusal(401, "unauthorized", "this route needs the server's admin token");
  }
  if (route.method == "GET" && std::ranges::count(kReadable, route.pattern) > 0) return std::nullopt;
  return http::refusal(403, "read_only",
                       "this needs the server's admin token, and the read-only one was given");
}

Route access_route(const OperatorTokens& tokens) {
  const auto answer = [admin_hash = tokens.admin_hash](const Call& call) {
    const bool is_admin = secret_matches(bearer_of(call.request), admin_hash);
    return Answer::at_once(
        http::json_response(to_json(Tree::Table{{"access", is_admin ? "admin" : "read_only"}})));
  };
  return {.method = "GET", .pattern = "/v1/admin/access", .answer = answer, .admin = true};
}

}  // namespace redpoll
