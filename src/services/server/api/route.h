// What a route is: a plain function from a request and the jobs to an answer. The loop of the job's lane
// calls it, inside a transaction that many requests share.
#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "services/server/core/lanes.h"

namespace redpoll {

/// What a route is given. It is valid only while the route runs.
struct Call {
  const http::Request& request;
  std::span<const std::string> parameters;  // what stands for each "{}" of the pattern
  Jobs& jobs;  // of the lane: that of the job which the request names, or else the main one
  Time now;
  Lanes& lanes;
};

struct Route {
  std::string_view method;
  std::string_view pattern;  // such as "/v1/jobs/{}/weights/{}"
  std::function<Answer(const Call&)> answer;
  /// Decides on a body larger than `http::kSmallBody` before it is read. Without this, such a body is
  /// refused.
  std::function<http::Admission(const Call&)> admit;
  /// It needs the admin token, which the router checks, and sees only what is already stored.
  bool admin = false;
  /// In place of a 503, when the transaction could not be stored.
  std::function<http::Response()> unavailable;
  /// The id or name of the request's job, for a route that does not have that in its path.
  std::function<std::string(const http::Request&)> job_of;
};

/// A device that does not meet a job's requirements is told to wait at least so long.
constexpr Duration kIneligibleWait = std::chrono::seconds(30);

class WaitingParts;

/// `parts` must outlive the routes, and their work on the loop.
std::vector<Route> device_routes(WaitingParts& parts);
std::vector<Route> flare_routes();
/// The dashboard's file at this path, if there is one. It needs no job loop.
std::optional<http::Response> dashboard_file(const std::vector<std::string>& path);

}  // namespace redpoll
