#include "services/server/api/flare/call.h"

#include "services/http/url.h"
#include "services/server/core/funnel.h"

namespace redpoll::flare {
namespace {

http::Fields pairs_in_json(std::string_view json) {
  constexpr size_t kMaxJsonBytes = 8192;
  http::Fields pairs;
  const Result<Tree> tree = parse_json(json, kMaxJsonBytes);
  if (const auto* table = tree.ok() ? tree->as<Tree::Table>() : nullptr) {
    for (const auto& [key, value] : *table) {
      if (const auto* content = value.as<std::string>()) pairs.emplace_back(key, *content);
    }
  }
  return pairs;
}

// Android and iOS escape nothing in these headers, so a query is read leniently.
http::Fields pairs_in(std::string_view header) {
  http::Fields pairs = header.starts_with('{') ? pairs_in_json(header) : http::read_lenient_query(header);
  // "None" is how Python writes a value that is not set.
  std::erase_if(pairs, [](const auto& pair) { return pair.second.empty() || pair.second == "None"; });
  return pairs;
}

// Reads the headers alone. The info may be in the form of a query, or JSON as iOS sends it; what does not
// parse, or is past the limits of our own protocol, is left out.
Result<Caller> caller_of(const http::Request& request, Time now) {
  Caller caller{.device = std::string(request.header("x-flare-device-id").value_or("")),
                .applicant = applicant_of(request, now)};
  RP_TRY(protocol::check_device_id(caller.device).within("X-Flare-Device-ID"));
  if (caller.device == "*") return invalid("X-Flare-Device-ID: '*' stands for every device, and is no id");
  for (auto& [key, value] : pairs_in(request.header("x-flare-device-info").value_or(""))) {
    if (key == "device_id") {
      if (value != caller.device && value != http::decode_leniently(caller.device))
        return invalid("the device_id in X-Flare-Device-Info is not that of X-Flare-Device-ID");
    } else if (caller.info.size() < protocol::kMaxInfoEntries &&
               std::max(key.size(), value.size()) <= protocol::kMaxInfoText) {
      caller.info.emplace(std::move(key), std::move(value));
    }
  }
  for (auto& [key, value] : pairs_in(request.header("x-flare-user-info").value_or(""))) {
    if (caller.applicant.bearer.empty() && (key == "access_token" || key == "auth_token"))
      caller.applicant.bearer = std::move(value);
  }
  return caller;
}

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

std::optional<Denial> denial_of(ServedJob& job, const Caller& caller, Purpose purpose) {
  // FLARE's simulator calls /selection and /job under ids that stand for no device.
  if (purpose == Purpose::kSelection || (purpose == Purpose::kJob && caller.device == "dummy"))
    return check_job_access(job, caller.applicant);
  return check_claimed_id(job, caller.device, caller.applicant);
}

void count_malformed(ServedJob& job, const Caller& caller, const Error& error, Time now) {
  job.activity().complain(funnel::kMalformed, funnel::cohort_of(caller.info),
                          {.time = now, .device = caller.device, .detail = error.message});
}

}  // namespace

bool Caller::is_android() const {
  return device.starts_with("NVFlare_Android") || funnel::cohort_of(info).starts_with("android ");
}

bool Caller::is_ios() const { return funnel::cohort_of(info).starts_with("ios "); }

http::Response reply(const char* status, Tree::Table fields, int code) {
  fields.emplace(fields.begin(), "status", status);
  return http::json_response(to_json(std::move(fields)), code);
}

http::Response retry_reply(std::string message) { return reply("RETRY", {{"message", std::move(message)}}); }

Answer denied(const Denial& denial) {
  if (denial.wait.count() > 0)
    return Answer::at_once(reply("RETRY", {{"reason", denial.reason}, {"message", denial.message}}));
  http::Response response = refusal_for(denial);
  response.body = reply("ERROR", {{"reason", denial.reason}, {"message", denial.message}}).body;
  return Answer::at_once(std::move(response));
}

Answer job_over(const ServedJob& job) {
  const std::string reason(name_of(job.state().phase));
  return reply("NO_JOB", {{"reason", reason}, {"message", "the job is over"}});
}

std::variant<FlareCall, Answer> authenticate(const Call& call, Purpose purpose) {
  Result<Caller> caller = caller_of(call.request, call.now);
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
  if (const std::optional<Denial> denial = denial_of(*job, *caller, purpose)) return denied(*denial);
  return FlareCall{call, *job, std::move(*caller), std::move(*envelope)};
}

std::string job_named_in(const http::Request& request, Purpose purpose) {
  const Result<Envelope> envelope = envelope_of(request, !request.body.view.empty());
  if (!envelope.ok()) return std::string(request.argument("job_id").value_or(""));
  return purpose == Purpose::kJob ? envelope->job_name : envelope->job_id;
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
