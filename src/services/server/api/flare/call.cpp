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
  // The simulator asks these two under names that stand for no device.
  const bool is_simulator = caller.device == "dummy" || purpose == Purpose::kSelection;
  if (is_simulator && (purpose == Purpose::kJob || purpose == Purpose::kSelection))
    return check_entry(job, caller.bearer, now);
  return check_claim(job, caller.device, caller.bearer, now);
}

void count_malformed(ServedJob& job, const Caller& caller, const Error& error, Time now) {
  job.activity().complain(funnel::kMalformed, funnel::cohort_of(caller.info),
                          {now, caller.device, error.message});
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

std::variant<Visit, Answer> visit_of(const Call& call, Purpose purpose) {
  Result<Caller> caller = caller_of(call.request);
  Result<Envelope> envelope = envelope_of(call.request, purpose != Purpose::kUpload);
  if (!caller.ok() || !envelope.ok()) {
    const Error& error = caller.ok() ? envelope.error() : caller.error();
    // The caller has not been let in, so its info must not use up one of the job's cohorts.
    ServedJob* job = call.jobs.find(call.request.argument("job_id").value_or(""));
    if (job != nullptr && job->job().serving.flare)
      count_malformed(*job, {caller.ok() ? caller->device : ""}, error, call.now);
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
  return Visit{call, *job, std::move(*caller), std::move(*envelope)};
}

std::function<Answer(const Call&)> for_visit(Purpose purpose, Result<Answer> (*answer)(const Visit&)) {
  return [purpose, answer](const Call& call) {
    std::variant<Visit, Answer> found = visit_of(call, purpose);
    if (auto* refusal = std::get_if<Answer>(&found)) return std::move(*refusal);
    const Visit& visit = std::get<Visit>(found);
    Result<Answer> outcome = answer(visit);
    if (outcome.ok()) return std::move(*outcome);
    if (outcome.error().kind != ErrorKind::kInvalid)
      return Answer::at_once(retry_reply(outcome.error().message));
    count_malformed(visit.job, visit.caller, outcome.error(), call.now);
    return malformed(outcome.error());
  };
}

}  // namespace redpoll::flare
