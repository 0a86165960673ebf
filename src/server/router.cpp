#include "server/router.h"

#include "server/access/devices.h"
#include "server/access/secrets.h"
#include "server/log.h"

namespace redpoll {
namespace {

// An update of this size is checked and summed in about a fifth of a millisecond.
constexpr size_t kBriefBody = 512 << 10;

std::optional<std::vector<std::string>> parameters_of(std::string_view pattern,
                                                      const std::vector<std::string>& path) {
  std::vector<std::string> parameters;
  for (const std::string& segment : path) {
    if (pattern.empty()) return std::nullopt;
    pattern.remove_prefix(1);
    const std::string_view wanted = pattern.substr(0, pattern.find('/'));
    pattern.remove_prefix(wanted.size());
    if (wanted == "{}") {
      parameters.push_back(segment);
    } else if (wanted != segment) {
      return std::nullopt;
    }
  }
  if (!pattern.empty()) return std::nullopt;
  return parameters;
}

}  // namespace

std::variant<Router::Match, http::Response> Router::match(const http::Request& request) const {
  std::vector<std::string> other_methods;
  for (const Route& route : routes_) {
    std::optional<std::vector<std::string>> parameters = parameters_of(route.pattern, request.path);
    if (!parameters) continue;
    if (route.method != request.method) {
      other_methods.emplace_back(route.method);
    } else if (route.admin && !secret_matches(bearer_of(request), admin_token_hash_)) {
      log_event(LogLevel::kWarning, "admin_refused", {{"peer", request.peer}});
      return refusal_for(Denial{401, "unauthorized", "this route needs the server's admin token"});
    } else {
      return Match{&route, std::move(*parameters)};
    }
  }
  if (request.path == std::vector<std::string>{"healthz"}) {
    if (request.method == "GET") return health();
    other_methods.emplace_back("GET");
  }
  if (other_methods.empty()) return http::refusal(404, "no_such_route", "the server has no such route");
  http::Response response =
      http::refusal(405, "wrong_method", text("this route takes ", join(other_methods)));
  response.headers.emplace_back("Allow", join(other_methods));
  return response;
}

// Anyone may ask, so the cause is left to the log and the admin's routes.
http::Response Router::health() const {
  if (!engine_.storage_trouble()) return http::json_response(R"({"status":"ok"})");
  return refusal_for({ErrorKind::kIo, "the server cannot store anything just now"});
}

void Router::admit(const http::Request& head, std::function<void(http::Admission)> decide) {
  std::variant<Match, http::Response> found = match(head);
  if (auto* response = std::get_if<http::Response>(&found)) return decide({.refusal = std::move(*response)});
  const Match& matched = std::get<Match>(found);
  if (!matched.route->admit) return decide({.max_bytes = http::kSmallBody});
  // The decision travels as a response, which a failed transaction replaces.
  const auto admission = std::make_shared<std::optional<http::Admission>>();
  engine_.run_soon(
      {.run =
           [head, matched, admission](Jobs& jobs, Time now) {
             http::Admission decided = matched.route->admit({head, matched.parameters, jobs, now});
             if (!jobs.is_doomed()) *admission = std::move(decided);
             return Answer::at_once({});
           },
       .respond =
           [decide = std::move(decide), admission](http::Response failure) {
             decide(*admission ? std::move(**admission) : http::Admission{.refusal = std::move(failure)});
           },
       .unavailable = matched.route->unavailable});
}

void Router::handle(http::Request request, http::Respond respond) {
  std::variant<Match, http::Response> found = match(request);
  if (auto* response = std::get_if<http::Response>(&found)) return respond(std::move(*response));
  auto& [route, parameters] = std::get<Match>(found);
  const bool is_brief = request.body.view.size() <= kBriefBody;
  Engine::Work work{.run =
                        [route = route, parameters = std::move(parameters), request = std::move(request)](
                            Jobs& jobs, Time now) mutable {
                          return route->answer({request, std::move(parameters), jobs, now});
                        },
                    .respond = std::move(respond),
                    .unavailable = route->unavailable,
                    .on_stored_state = route->admin};
  is_brief ? engine_.run_soon(std::move(work)) : engine_.post(std::move(work));
}

}  // namespace redpoll
