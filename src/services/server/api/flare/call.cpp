#include "services/server/api/flare/call.h"

#include "services/server/api/devices.h"
#include "services/server/core/funnel.h"

namespace redpoll::flare {
namespace {

Answer malformed(const Error& error) {
  return Answer::at_once(
      reply("INVALID_REQUEST", {{"reason", "malformed"}, {"message", error.message}}, 400));
}

Result<Envelope> envelope_of(const http::Request& request, bool has_body) {
  Envelope envelope;
  if (has_body && request.body.view.size() <= http::kSmallBody)
    envelope = RP_TRY(read_envelope(request.body.view));
  if (envelope.job_name.empty()) envelope.job_name = request.argument("job_name").value_or("");
  if (envelope.job_id.empty()) envelope.job_id = request.argument("job_id").value_or("");
  if (envelope.task_id.empty()) envelope.task_id = request.argument("task_id").value_or("");
  return envelope;
}

std::optional<Denial> denial_of(ServedJob& job, const Caller& caller, Purpose purpose, Time now) {
  // FLARE's simulator calls /selection and /job under ids that stand for no device.
  if (purpose == Purpose::kSelection || (purpose == Purpose::kJob && caller.device == "dummy"))
    return check_job_access(job, caller.bearer, now);
  return check_claimed_id(job, caller.device, caller.bearer, now);
}

void count_malformed(ServedJob& job, const Caller& caller, const Error& error, Time now) {
  job.activity().complain(funnel::kMalformed, funnel::cohort_of(caller.info),
                          {.time = now, .device = caller.device, .detail = error.message});
}

}  // namespace

http::Response reply(const char* status, Tree::Table fields, int code) {
  fields.emplace(fields.begin(), "status", status);
  return http::json_response(to_json(std::move(fields)), code);
}

http::Response retry_reply(std::string message) { return reply("RETRY", {{"message", std::move(message)}}); }

Answer job_over(const ServedJob& job) {
  const std::string reason(name_of(job.state().phase));
  return reply("NO_JOB", {{"reason", reason}, {"message", "the job is over"}});
}

std::variant<FlareCall, Answer> authenticate(const Call& call, Purpose purpose) {
  Result<Caller> caller = caller_of(call.request);
  Result<Envelope> envelope = envelope_of(call.request, purpose != Purpose::kUpload);
  if (!caller.ok() || !envelope.ok()) {
    const Error& error = caller.ok() ? envelope.error() : caller.error();
    // The caller has not been let in, so its info must not use up one of the job's cohorts.
    ServedJob* job = call.jobs.find(call.request.argument("job_id").value_or(""));
    if (job != nullptr && job->job().serving.flare)
      count_malformed(*job, {.device = caller.ok() ? caller->device : ""}, error, call.now);
    return malformed(error);
  }
  const std::string& wanted = purpose == Purpose::kJob ? envelope->job_name : envelope->job_id;
  if (wanted.empty()) return malformed(invalid("missing ", purpose == Purpose::kJob ? "job_name" : "job_id"));
  ServedJob* job = call.jobs.find(wanted);
  if (job == nullptr || !job->job().serving.flare) {
    const std::string message = text("the server has no job ", quote(wanted), " with a [flare] table");
    return Answer::at_once(reply("NO_JOB", {{"reason", "no_such_job"}, {"message", message}}));
  }
  if (const std::optional<Denial> denial = denial_of(*job, *caller, purpose, call.now)) {
    http::Response response = refusal_for(*denial);
    response.body = reply("ERROR", {{"reason", denial->reason}, {"message", denial->message}}).body;
    return Answer::at_once(std::move(response));
  }
  return FlareCall{call, *job, std::move(*caller), std::move(*envelope)};
}

std::function<Answer(const Call&)> for_device(Purpose purpose, Result<Answer> (*answer)(const FlareCall&)) {
  return [purpose, answer](const Call& anonymous) {
    std::variant<FlareCall, Answer> found = authenticate(anonymous, purpose);
    if (auto* refusal = std::get_if<Answer>(&found)) return std::move(*refusal);
    const FlareCall& call = std::get<FlareCall>(found);
    Result<Answer> outcome = answer(call);
    if (outcome.ok()) return std::move(*outcome);
    if (outcome.error().kind != ErrorKind::kInvalid)
      return Answer::at_once(retry_reply(outcome.error().message));
    count_malformed(call.job, call.caller, outcome.error(), call.now);
    return malformed(outcome.error());
  };
}

}  // namespace redpoll::flare
