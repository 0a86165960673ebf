#include "services/server/api/router.h"

#include <algorithm>

#include "services/common/log.h"
#include "services/http/cors.h"
#include "services/server/core/funnel.h"

namespace redpoll {
namespace {

// Up to this size a request may run on the network's thread. Such an update is checked and summed in 0.2 ms.
constexpr size_t kBriefBody = 512 << 10;

// The segments that stand for the pattern's "{}"; nothing if the path does not match it.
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

// The origin of a cross-origin request to a device's route. The admin routes take no part in CORS, so no
// other site's page can read them.
std::optional<std::string> device_origin(const http::Request& request) {
  const bool is_device_route =
      request.path.size() > 2 && request.path[0] == "v1" && request.path[1] == "jobs";
  return is_device_route ? http::foreign_origin(request) : std::nullopt;
}

// For an unknown job, any job's origins count, so that a page can learn that its job is not there yet.
bool allows_origin(Jobs& jobs, const std::string& name, const std::string& origin) {
  const auto lists = [&](const auto& job) {
    return std::ranges::any_of(job->job().serving.origins,
                               [&](const std::string& one) { return one == origin || one == "*"; });
  };
  const ServedJob* job = jobs.find(name);
  return job != nullptr ? lists(job) : std::ranges::any_of(jobs.all(), lists);
}

}  // namespace

std::variant<Router::Match, http::Response> Router::match(const http::Request& request) const {
  std::vector<std::string> other_methods;
  for (const Route& route : routes_) {
    std::optional<std::vector<std::string>> parameters = parameters_of(route.pattern, request.path);
    if (!parameters) continue;
    if (route.method != request.method) {
      other_methods.emplace_back(route.method);
    } else if (std::optional<http::Response> refusal = tokens_.check(route, request)) {
      return std::move(*refusal);
    } else {
      return Match{&route, std::move(*parameters)};
    }
  }
  if (std::optional<http::Response> answer = builtin_response(request.path)) {
    if (request.method == "GET") return std::move(*answer);
    other_methods.emplace_back("GET");
  }
  if (other_methods.empty()) return http::refusal(404, "no_such_route", "the server has no such route");
  http::Response response =
      http::refusal(405, "wrong_method", text("this route takes ", join(other_methods)));
  response.headers.emplace_back("Allow", join(other_methods));
  return response;
}

std::optional<http::Response> Router::builtin_response(const std::vector<std::string>& path) const {
  if (path != std::vector<std::string>{"healthz"}) return dashboard_file(path);
  // Anyone may ask, so the cause is left to the log and the admin's routes.
  if (!loop_.storage_trouble()) return http::json_response(R"({"status":"ok"})");
  return http::refusal_for({ErrorKind::kIo, "the server cannot store anything just now"});
}

// Responds with the answer to a preflight if the origin is allowed, and otherwise with a refusal.
void Router::check_origin(const std::string& job, const std::string& origin, http::Respond respond) {
  loop_.run_soon(
      {.run =
           [=](Jobs& jobs, Time now) {
             if (allows_origin(jobs, job, origin)) return Answer::at_once(http::preflight());
             constexpr size_t kMaxLoggedOrigin = 300;
             const std::string shown = origin.substr(0, kMaxLoggedOrigin);
             if (ServedJob* served = jobs.find(job)) {
               served->activity().complain(funnel::kOriginRefused, funnel::cohort_of({}),
                                           {.time = now, .detail = shown});
             } else {
               log_event(LogLevel::kWarning, funnel::kOriginRefused, {{"job", job}, {"detail", shown}});
             }
             return Answer::at_once(
                 http::refusal(403, "origin_refused", "the job's devices.origins does not list this page's"));
           },
       .respond = std::move(respond)});
}

void Router::admit(const http::Request& head, std::function<void(http::Admission)> decide) {
  const std::optional<std::string> origin = device_origin(head);
  if (!origin) return admit_routed(head, std::move(decide));
  check_origin(head.path[2], *origin,
               [this, head, origin, decide = std::move(decide)](http::Response preflight) {
                 if (preflight.status >= 400) return decide({.refusal = std::move(preflight)});
                 admit_routed(head, [origin, decide](http::Admission admission) {
                   if (admission.refusal)
                     admission.refusal = http::shared_with(*origin, std::move(*admission.refusal));
                   decide(std::move(admission));
                 });
               });
}

void Router::handle(http::Request request, http::Respond respond) {
  const std::optional<std::string> origin = device_origin(request);
  if (!origin) return handle_routed(std::move(request), std::move(respond));
  check_origin(request.path[2], *origin,
               [this, request, origin, respond = std::move(respond)](http::Response preflight) {
                 if (preflight.status >= 400) return respond(std::move(preflight));
                 const auto share = [origin, respond](http::Response response) {
                   respond(http::shared_with(*origin, std::move(response)));
                 };
                 request.method == "OPTIONS" ? share(std::move(preflight)) : handle_routed(request, share);
               });
}

void Router::admit_routed(const http::Request& head, std::function<void(http::Admission)> decide) {
  std::variant<Match, http::Response> found = match(head);
  if (auto* response = std::get_if<http::Response>(&found)) return decide({.refusal = std::move(*response)});
  const Match& matched = std::get<Match>(found);
  if (!matched.route->admit) return decide({.max_bytes = http::kSmallBody});
  // The loop delivers only responses, so the decision goes beside one. If the transaction fails there is no
  // decision, and the loop's response is the refusal.
  const auto admission = std::make_shared<std::optional<http::Admission>>();
  loop_.run_soon({.run =
                      [head, matched, admission](Jobs& jobs, Time now) {
                        http::Admission decided = matched.route->admit({head, matched.parameters, jobs, now});
                        if (!jobs.is_doomed()) *admission = std::move(decided);
                        return Answer::at_once({});
                      },
                  .respond =
                      [decide = std::move(decide), admission](http::Response failure) {
                        decide(*admission ? std::move(**admission)
                                          : http::Admission{.refusal = std::move(failure)});
                      },
                  .unavailable = matched.route->unavailable});
}

void Router::handle_routed(http::Request request, http::Respond respond) {
  std::variant<Match, http::Response> found = match(request);
  if (auto* response = std::get_if<http::Response>(&found)) return respond(std::move(*response));
  auto& [route, parameters] = std::get<Match>(found);
  const bool is_brief = request.body.view.size() <= kBriefBody;
  JobLoop::Work work{.run =
                         [route = route, parameters = std::move(parameters), request = std::move(request)](
                             Jobs& jobs, Time now) {
                           return route->answer({request, parameters, jobs, now});
                         },
                     .respond = std::move(respond),
                     .unavailable = route->unavailable,
                     .on_stored_state = route->admin,
                     .may_change = route->method != "GET"};
  is_brief ? loop_.run_soon(std::move(work)) : loop_.post(std::move(work));
}

}  // namespace redpoll
