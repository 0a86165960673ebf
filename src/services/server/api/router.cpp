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
bool allows_origin(const Lanes& lanes, const ServedJob* served, const std::string& origin) {
  const auto lists = [&](const Job& job) {
    return std::ranges::any_of(job.serving.origins,
                               [&](const std::string& one) { return one == origin || one == "*"; });
  };
  if (served != nullptr) return lists(served->job());
  return std::ranges::any_of(lanes.jobs(), [&](const Lanes::Listed& listed) {
    return listed->definition.ok() && lists(listed->definition->job);
  });
}

std::shared_ptr<JobLoop> lane_of(const Lanes& lanes, const std::string& job) {
  const Lanes::Listed listed = lanes.find(job);
  return listed ? listed->lane : lanes.main();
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
  if (!lanes_.has_storage_trouble()) return http::json_response(R"({"status":"ok"})");
  return http::refusal_for({ErrorKind::kIo, "the server cannot store anything just now"});
}

std::string Router::job_of(const Match& matched, const http::Request& request) const {
  if (!lanes_.is_shared() && lanes_.has_only_main()) return "";
  const Route& route = *matched.route;
  if (route.job_of) return route.job_of(request);
  const bool names_job =
      route.pattern.starts_with("/v1/jobs/{}") || route.pattern.starts_with("/v1/admin/jobs/{}");
  return names_job ? matched.parameters[0] : "";
}

// `job` is an id or a name, or empty for the main lane.
void Router::dispatch(const std::string& job, JobLoop::Work work, bool is_brief) {
  if (lanes_.is_shared() && !job.empty()) return dispatch_on_replica(job, std::move(work));
  const std::shared_ptr<JobLoop> lane = job.empty() ? lanes_.main() : lane_of(lanes_, job);
  if (lane != lanes_.main()) work.respond = surely(std::move(work.respond));
  is_brief ? lane->run_soon(std::move(work)) : lane->post(std::move(work));
}

// Another replica may have just added the job, or a later one of its name. Then the request waits for the
// catalogue to be read again.
void Router::dispatch_on_replica(const std::string& job, JobLoop::Work work) {
  work.respond = surely(std::move(work.respond));
  const auto second_try =
      std::make_shared<JobLoop::Work>(JobLoop::Work{.run = std::move(work.run),
                                                    .unavailable = work.unavailable,
                                                    .on_stored_state = work.on_stored_state,
                                                    .may_change = work.may_change});
  work.run = [&lanes = lanes_, job, second_try](Jobs& jobs, Time now) {
    const ServedJob* found = jobs.find(job);
    if (found != nullptr && (found->record().id == job || !is_over(found->state().phase) ||
                             last_key_of_name(jobs.database(), job) == found->record().key))
      return second_try->run(jobs, now);
    return Answer::elsewhere([&lanes, job, second_try](http::Respond respond) {
      second_try->respond = std::move(respond);
      lanes.when_up_to_date([&lanes, job, second_try] { lane_of(lanes, job)->post(std::move(*second_try)); });
    });
  };
  lane_of(lanes_, job)->post(std::move(work));
}

// Responds with the answer to a preflight if the origin is allowed, and otherwise with a refusal.
void Router::check_origin(const std::string& job, const std::string& origin, http::Respond respond) {
  dispatch(job,
           {.run =
                [this, job, origin](Jobs& jobs, Time now) {
                  if (allows_origin(lanes_, jobs.find(job), origin))
                    return Answer::at_once(http::preflight());
                  constexpr size_t kMaxLoggedOrigin = 300;
                  const std::string shown = origin.substr(0, kMaxLoggedOrigin);
                  if (ServedJob* served = jobs.find(job)) {
                    served->activity().complain(funnel::kOriginRefused, funnel::cohort_of({}),
                                                {.time = now, .detail = shown});
                  } else {
                    log_event(LogLevel::kWarning, funnel::kOriginRefused, {{"job", job}, {"detail", shown}});
                  }
                  return Answer::at_once(http::refusal(
                      403, "origin_refused", "the job's devices.origins does not list this page's"));
                },
            .respond = std::move(respond)},
           true);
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
  dispatch(
      job_of(matched, head),
      {.run =
           [this, head, matched, admission](Jobs& jobs, Time now) {
             http::Admission decided = matched.route->admit({head, matched.parameters, jobs, now, lanes_});
             if (!jobs.is_doomed()) *admission = std::move(decided);
             return Answer::at_once({});
           },
       .respond =
           [decide = std::move(decide), admission](http::Response failure) {
             decide(*admission ? std::move(**admission) : http::Admission{.refusal = std::move(failure)});
           },
       .unavailable = matched.route->unavailable},
      true);
}

void Router::handle_routed(http::Request request, http::Respond respond) {
  std::variant<Match, http::Response> found = match(request);
  if (auto* response = std::get_if<http::Response>(&found)) return respond(std::move(*response));
  const std::string job = job_of(std::get<Match>(found), request);
  auto& [route, parameters] = std::get<Match>(found);
  const bool is_brief = request.body.view.size() <= kBriefBody;
  JobLoop::Work work{.run =
                         [this, route = route, parameters = std::move(parameters),
                          request = std::move(request)](Jobs& jobs, Time now) {
                           return route->answer({request, parameters, jobs, now, lanes_});
                         },
                     .respond = std::move(respond),
                     .unavailable = route->unavailable,
                     .on_stored_state = route->admin,
                     .may_change = route->method != "GET"};
  dispatch(job, std::move(work), is_brief);
}

}  // namespace redpoll
