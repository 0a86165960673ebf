// What a route is: a plain function from a request and the jobs to an answer. The engine calls it on its one
// thread, inside a transaction that many requests share.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "services/http/message.h"
#include "services/server/core/jobs.h"

namespace redpoll {

/// Threads for slow work. Each does its pieces in order.
enum class Lane : uint8_t {
  kEncoding,  // of model versions, for devices
  kAdmin,
  kEvaluation,
  kUnmasker,
};

struct Answer {
  Answer() = default;
  Answer(http::Response given) : response(std::move(given)) {}

  /// A response that promises nothing, and so need not wait for the disk: "try later", or a refusal.
  static Answer at_once(http::Response response);
  /// Once the transaction is stored, `work` runs on `lane` and gives the answer. It must not touch the jobs.
  static Answer later(Lane lane, std::function<Answer()> work);
  /// For such work to return, to go on with the jobs on the engine's thread.
  static Answer back(std::function<Answer(Jobs&, Time now)> work);

  http::Response response;  // sent once the transaction is stored
  bool waits = true;
  Lane lane = Lane::kAdmin;
  std::function<Answer()> slow_work;
  std::function<Answer(Jobs&, Time)> engine_work;
};

struct Call {
  const http::Request& request;
  std::vector<std::string> parameters;  // what stands for each "{}" of the pattern
  Jobs& jobs;
  Time now;
};

struct Route {
  std::string_view method;
  std::string_view pattern;  // such as "/v1/jobs/{}/weights/{}"
  std::function<Answer(const Call&)> answer;
  /// For a route that takes more than `http::kSmallBody`; it sees the request without its body.
  std::function<http::Admission(const Call&)> admit;
  /// It needs the admin token, which the router checks, and sees only what is already stored.
  bool admin = false;
  /// In place of a 503, when the transaction could not be stored.
  std::function<http::Response()> unavailable;
};

/// 400 for a wrong input, 404 for something missing, 422 for what we cannot handle, and otherwise 503.
http::Response refusal_for(const Error& error);

std::vector<Route> device_routes();
std::vector<Route> flare_routes();

}  // namespace redpoll
