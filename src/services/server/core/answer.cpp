#include "services/server/api/route.h"

namespace redpoll {

Answer Answer::at_once(http::Response response) {
  Answer answer(std::move(response));
  answer.waits = false;
  return answer;
}

Answer Answer::later(Lane lane, std::function<Answer()> work) {
  Answer answer;
  answer.lane = lane;
  answer.slow_work = std::move(work);
  return answer;
}

Answer Answer::back(std::function<Answer(Jobs&, Time)> work) {
  Answer answer;
  answer.engine_work = std::move(work);
  return answer;
}

http::Response refusal_for(const Error& error) {
  switch (error.kind) {
    case ErrorKind::kInvalid: return http::refusal(400, "malformed", error.message);
    case ErrorKind::kNotFound: return http::refusal(404, "not_found", error.message);
    case ErrorKind::kUnsupported: return http::refusal(422, "unsupported", error.message);
    default: break;
  }
  http::Response response = http::refusal(503, "unavailable", error.message);
  response.headers.emplace_back("Retry-After", "1");
  return response;
}

}  // namespace redpoll
