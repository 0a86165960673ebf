// What devices call under /v1.
#include <charconv>

#include "device/protocol/json_messages.h"
#include "device/protocol/payloads.h"
#include "device/update/upload.h"
#include "host/job/device_config.h"
#include "host/job/eligibility.h"
#include "host/job/schedule.h"
#include "services/server/api/devices.h"
#include "services/server/api/uploads.h"
#include "services/server/core/columns.h"
#include "services/server/core/funnel.h"

namespace redpoll {
namespace {

constexpr Duration kIneligibleWait = std::chrono::seconds(30);

// A call from a device that has shown who it is.
struct Visit {
  const Call& call;
  ServedJob& job;
  std::string device;

  std::string_view body() const { return as_text(call.request.body.view); }
  /// Of the task or version in the path; -1, which none has, if it is no number.
  int64_t number() const {
    const std::string& written = call.parameters.at(1);
    int64_t parsed = -1;
    const char* const end = written.data() + written.size();
    return std::from_chars(written.data(), end, parsed).ptr == end ? parsed : -1;
  }
};

http::Response no_such_job(const Call& call) {
  return http::refusal(404, "no_such_job", text("the server has no job ", quote(call.parameters[0])));
}

std::variant<Visit, http::Response> visit_of(const Call& call) {
  ServedJob* job = call.jobs.find(call.parameters[0]);
  if (job == nullptr) return no_such_job(call);
  if (job->is_stopped_by_damage()) return http::refusal_for(job->damage().error());
  std::variant<std::string, Denial> device = identify(*job, bearer_of(call.request), call.now);
  if (const auto* denial = std::get_if<Denial>(&device)) return refusal_for(*denial);
  return Visit{call, *job, std::move(std::get<std::string>(device))};
}

Answer refuse(ServedJob& job, const Error& error, const std::string& device, Time now) {
  if (error.kind == ErrorKind::kInvalid)
    job.activity().complain(funnel::kMalformed, funnel::cohort_of({}), {now, device, error.message});
  return Answer::at_once(http::refusal_for(error));
}

std::function<Answer(const Call&)> for_device(Result<Answer> (*answer)(const Visit&)) {
  return [answer](const Call& call) {
    std::variant<Visit, http::Response> found = visit_of(call);
    if (auto* refusal = std::get_if<http::Response>(&found)) return Answer::at_once(std::move(*refusal));
    const Visit& visit = std::get<Visit>(found);
    Result<Answer> outcome = answer(visit);
    return outcome.ok() ? std::move(*outcome) : refuse(visit.job, outcome.error(), visit.device, call.now);
  };
}

template <class Message>
http::Response reply_with(const Message& message) {
  return http::json_response(protocol::encode(message));
}

Answer enrol_device(const Call& call) {
  ServedJob* job = call.jobs.find(call.parameters[0]);
  if (job == nullptr) return Answer::at_once(no_such_job(call));
  if (job->is_stopped_by_damage()) return Answer::at_once(http::refusal_for(job->damage().error()));
  Result<protocol::Enrolment> enrolment =
      protocol::decode<protocol::Enrolment>(as_text(call.request.body.view));
  if (!enrolment.ok()) return refuse(*job, enrolment.error(), "", call.now);
  const auto outcome = enrol(*job, std::move(*enrolment), bearer_of(call.request), call.now);
  if (const auto* denial = std::get_if<Denial>(&outcome)) return Answer::at_once(refusal_for(*denial));
  http::Response response = reply_with(std::get<protocol::Membership>(outcome));
  response.headers.emplace_back("Cache-Control", "no-store");
  return response;
}

Result<Answer> offer(const Visit& visit, const TaskRow& task) {
  ServedJob& job = visit.job;
  const std::shared_ptr<const JobAssets> assets = RP_TRY(job.assets());
  const WeightsFile weights = RP_TRY(job.offered_file(task.version));
  const std::string base = text("/v1/jobs/", job.record().id);
  const LocalTraining local = local_training_in(job.job(), assets->package.local, task.version);
  Tree config = device_config(job.job(), local, assets->package.model->data);
  if (const UploadTerms terms = job.upload_terms(*assets); !terms.is_plain())
    std::get<Tree::Table>(config.value).emplace_back("upload", RP_TRY(parse_json(protocol::encode(terms))));
  if (Tree spend = job.spend().stamp_for_devices(); spend.as<Tree::Table>() != nullptr)
    std::get<Tree::Table>(config.value).emplace_back("privacy", std::move(spend));
  return reply_with(protocol::TaskReply(
      protocol::TaskOffer{.id = task.id,
                          .name = task.kind == TaskKind::kTrain ? "train" : "evaluate",
                          .job_id = job.record().id,
                          .version = task.version,
                          .seed = static_cast<uint64_t>(job.job().seed),
                          .time_left = std::max(task.deadline - visit.call.now, Time(0)),
                          .program = {base + "/program", std::ssize(assets->program), assets->program_crc32},
                          .weights = {text(base, "/weights/", task.version), weights.size, weights.crc32},
                          .local = local,
                          .config = std::move(config)}));
}

Answer wait(const Visit& visit, std::string_view reason, Duration at_least = {}, std::string message = "") {
  const Duration delay = at_least + visit.call.jobs.pacing().next_wait(visit.call.now);
  return Answer::at_once(
      reply_with(protocol::TaskReply(protocol::Wait{std::string(reason), std::move(message), delay})));
}

Answer farewell(std::string_view reason) {
  return reply_with(protocol::TaskReply(protocol::Farewell{std::string(reason)}));
}

Result<Answer> check_in(const Visit& visit) {
  ServedJob& job = visit.job;
  const Time now = visit.call.now;
  const auto request =
      RP_TRY(protocol::decode<protocol::TaskRequest>(visit.body().empty() ? "{}" : visit.body()));
  if (std::optional<std::string> unmet = job.activity().turn_away(visit.device, request.info, now))
    return wait(visit, funnel::kIneligible, kIneligibleWait, std::move(*unmet));
  // A job that is over turns nobody away, yet may still have its last version scored.
  const bool can_evaluate =
      request.can_evaluate && !unmet_requirement(job.job().serving.require, request.info);
  const Reply reply = RP_TRY(
      job.check_in({visit.device, can_evaluate, funnel::cohort_of(request.info), request.is_new_run}, now));
  switch (reply.verdict) {
    case Verdict::kTask: return offer(visit, *reply.task);
    case Verdict::kRoundFull: return wait(visit, funnel::kRoundFull);
    case Verdict::kTookPart: return wait(visit, funnel::kTookPart);
    case Verdict::kTooSoon: return wait(visit, funnel::kTooSoon, reply.not_before - now);
    case Verdict::kPaused: return wait(visit, funnel::kPaused);
    case Verdict::kUsed: return farewell(funnel::kUsed);
    default: return farewell(name_of(job.state().phase));
  }
}

Answer download(const Visit& visit, http::SharedBytes bytes, uint32_t crc32) {
  const auto size = static_cast<int64_t>(bytes.view.size());
  std::string etag = text('"', visit.job.record().id, '-', size, '-', crc32, '"');
  http::Response response{
      .content_type = "application/octet-stream", .body = {std::move(bytes)}, .etag = etag};
  // A download that resumes was counted when it began.
  const bool is_whole = visit.call.request.header("range").value_or("bytes=0-").starts_with("bytes=0-") &&
                        visit.call.request.header("if-none-match") != etag;
  if (is_whole) visit.job.store().add_traffic(0, size);
  // A noisy version that a crash took back would be drawn again, and so be released twice.
  return visit.job.privacy() ? Answer(std::move(response)) : Answer::at_once(std::move(response));
}

Result<Answer> get_program(const Visit& visit) {
  const std::shared_ptr<const JobAssets> assets = RP_TRY(visit.job.assets());
  return download(visit, {assets->program, assets}, assets->program_crc32);
}

Result<Answer> get_weights(const Visit& visit) {
  const Result<WeightsFile> file = visit.job.offered_file(visit.number());
  if (!file.ok()) return Answer::at_once(http::refusal(404, "no_such_version", file.error().message));
  return download(visit, {*file->bytes, file->bytes}, file->crc32);
}

// Only a device that has had a task may send much.
http::Admission admit_update(const Call& call) {
  std::variant<Visit, http::Response> found = visit_of(call);
  if (auto* refusal = std::get_if<http::Response>(&found)) return {.refusal = std::move(*refusal)};
  const Visit& visit = std::get<Visit>(found);
  if (!visit.job.store().has_had_task(visit.device)) {
    const Result<Reply> reply =
        visit.job.handle(visit.job.lock(), Upload{visit.device, visit.number()}, call.now);
    return {.refusal = reply.ok() ? receipt(*reply).response : http::refusal_for(reply.error())};
  }
  const Result<std::shared_ptr<const JobAssets>> assets = visit.job.assets();
  if (!assets.ok()) return {.refusal = http::refusal_for(assets.error())};
  const JobPackage& package = (*assets)->package;
  const int64_t beyond_plain =
      upload_bytes(package.aggregation.terms, package.layout) - package.layout.bytes();
  return {protocol::max_update_bytes(*package.model, package.layout) +
          static_cast<uint64_t>(std::max<int64_t>(0, beyond_plain))};
}

Result<Answer> put_update(const Visit& visit) {
  return take_update(visit.call.jobs, visit.job, {visit.device, visit.number(), visit.call.request.body},
                     visit.call.now);
}

Result<Answer> put_score(const Visit& visit) {
  const ScoreReport report{visit.device, visit.number(), RP_TRY(protocol::decode<Score>(visit.body()))};
  return receipt(RP_TRY(visit.job.handle(visit.job.lock(), report, visit.call.now)));
}

Result<Answer> decline(const Visit& visit) {
  const auto [reason, message] = RP_TRY(protocol::decode<protocol::Declination>(visit.body()));
  const bool interrupted = reason == "interrupted";
  const Reply reply = RP_TRY(
      visit.job.handle(visit.job.lock(), Decline{visit.device, visit.number(), interrupted}, visit.call.now));
  if (reply.verdict == Verdict::kEnded && !interrupted) {
    constexpr size_t kLongestMessage = 500;
    const bool is_known = reason == "no_data" || reason == "memory" || reason == "unsupported" ||
                          reason == "diverged" || reason == "out_of_range" || reason == "refused";
    visit.job.activity().complain(text(funnel::kDeclinedFor, is_known ? reason : "failed"),
                                  reply.task->cohort,
                                  {visit.call.now, visit.device, message.substr(0, kLongestMessage)});
  }
  return receipt(reply);
}

http::Admission admit_columns(const Call& call) {
  std::variant<Visit, http::Response> found = visit_of(call);
  if (auto* refusal = std::get_if<http::Response>(&found)) return {.refusal = std::move(*refusal)};
  return {kMaxColumnsBytes};
}

Status check_proposal(ServedJob& job, const DataDescription& columns) {
  if (job.job().privacy.is_on || job.job().masking.is_on)
    return unsupported(
        "a job with [privacy] or [masking] takes no columns from a device; list data.features");
  const std::shared_ptr<const Model> model = RP_TRY(job.assets())->package.model;
  if (!model->data.features.empty()) return unsupported("the job's model has its columns already");
  return check_columns_fit(columns, *model);
}

Result<Answer> propose_columns(const Visit& visit) {
  ServedJob& job = visit.job;
  if (job.job().format == 1) {
    return Answer::at_once(http::refusal(404, "by_position",
                                         "release 0.1.0 began this job, so its tables are read by position"));
  }
  DataDescription columns = RP_TRY(kept_columns(job.store()));
  if (columns.features.empty()) {
    const DataDescription proposed = RP_TRY(read_proposal(visit.body(), job.job().data));
    if (!proposed.features.empty()) {
      RP_TRY(check_proposal(job, proposed));
      columns = RP_TRY(keep_first_columns(job.lock(), job.store(), proposed));
    }
  }
  return http::json_response(to_json(tree_of(columns)));
}

}  // namespace

std::vector<Route> device_routes() {
  return {
      {"POST", "/v1/jobs/{}/check-in", for_device(check_in)},
      {"POST", "/v1/jobs/{}/enrol", enrol_device},
      {"GET", "/v1/jobs/{}/program", for_device(get_program)},
      {"GET", "/v1/jobs/{}/weights/{}", for_device(get_weights)},
      {"PUT", "/v1/jobs/{}/tasks/{}/update", for_device(put_update), admit_update},
      {"PUT", "/v1/jobs/{}/tasks/{}/score", for_device(put_score)},
      {"POST", "/v1/jobs/{}/tasks/{}/decline", for_device(decline)},
      {"POST", "/v1/jobs/{}/columns", for_device(propose_columns), admit_columns},
  };
}

}  // namespace redpoll
