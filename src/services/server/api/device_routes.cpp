// The routes that Redpoll's own devices call, under /v1/jobs. docs/protocol.md describes them.
#include <algorithm>

#include "device/protocol/json_messages.h"
#include "device/protocol/payloads.h"
#include "device/update/upload.h"
#include "host/job/eligibility.h"
#include "services/server/api/devices.h"
#include "services/server/api/model_offers.h"
#include "services/server/api/parts.h"
#include "services/server/api/uploads.h"
#include "services/server/core/columns.h"
#include "services/server/core/funnel.h"
#include "services/server/core/signing.h"

namespace redpoll {
namespace {

// A call from an authenticated device.
struct DeviceCall : Call {
  ServedJob& job;
  std::string device;

  std::string_view body() const { return as_text(request.body.view); }
  /// The task or version in the path; -1, which none has, if it is no number.
  int64_t number() const { return http::parse_integer(parameters[1]).value_or(-1); }
};

// Why the job that a call names serves no device; `job` is null if there is none.
std::optional<http::Response> check_served(const ServedJob* job, const Call& call) {
  if (job == nullptr)
    return http::refusal(404, "no_such_job", text("the server has no job ", quote(call.parameters[0])));
  if (job->is_stopped_by_damage()) return http::refusal_for(job->damage().error());
  return std::nullopt;
}

std::variant<DeviceCall, http::Response> authenticate(const Call& call) {
  ServedJob* job = call.jobs.find(call.parameters[0]);
  if (std::optional<http::Response> refusal = check_served(job, call)) return std::move(*refusal);
  std::variant<std::string, Denial> device = identify(*job, applicant_of(call.request, call.now));
  if (const auto* denial = std::get_if<Denial>(&device)) return refusal_for(*denial);
  return DeviceCall{call, *job, std::move(std::get<std::string>(device))};
}

Answer refuse(ServedJob& job, const Error& error, const std::string& device, Time now) {
  if (error.kind == ErrorKind::kInvalid)
    job.activity().complain(funnel::kMalformed, funnel::cohort_of({}),
                            {.time = now, .device = device, .detail = error.message});
  return error;
}

// Makes a route of a function that needs an authenticated device, and whose errors become refusals.
std::function<Answer(const Call&)> for_device(std::function<Result<Answer>(const DeviceCall&)> answer) {
  return [answer = std::move(answer)](const Call& anonymous) {
    std::variant<DeviceCall, http::Response> found = authenticate(anonymous);
    if (auto* refusal = std::get_if<http::Response>(&found)) return Answer::at_once(std::move(*refusal));
    const DeviceCall& call = std::get<DeviceCall>(found);
    Result<Answer> outcome = answer(call);
    return outcome.ok() ? std::move(*outcome) : refuse(call.job, outcome.error(), call.device, call.now);
  };
}

template <class Message>
http::Response reply_with(const Message& message) {
  return http::json_response(protocol::encode(message));
}

Answer enrol_device(const Call& call) {
  ServedJob* job = call.jobs.find(call.parameters[0]);
  if (std::optional<http::Response> refusal = check_served(job, call))
    return Answer::at_once(std::move(*refusal));
  Result<protocol::Enrolment> enrolment =
      protocol::decode<protocol::Enrolment>(as_text(call.request.body.view));
  if (!enrolment.ok()) return refuse(*job, enrolment.error(), "", call.now);
  const auto outcome = enrol(*job, std::move(*enrolment), applicant_of(call.request, call.now));
  if (const auto* denial = std::get_if<Denial>(&outcome)) return Answer::at_once(refusal_for(*denial));
  http::Response response = reply_with(std::get<protocol::Membership>(outcome));
  response.headers.emplace_back("Cache-Control", "no-store");
  return response;
}

std::optional<protocol::SparseOffer> sparse_offer(ServedJob& job, const JobAssets& assets, int64_t version,
                                                  const std::optional<protocol::HeldWeights>& held) {
  const Aggregation& aggregation = assets.package.aggregation;
  protocol::SparseOffer offer{.uploads = aggregation.terms.takes_rows,
                              .downloads = aggregation.offers_changes};
  if (!offer.uploads && !offer.downloads) return std::nullopt;
  if (!held || held->job_id != job.record().id) return offer;
  if (const std::optional<ChangesFile> changes = job.changes_file(assets, version, held->version)) {
    offer.changes = {text("/v1/jobs/", job.record().id, "/weights/", version, "/since/", changes->since),
                     changes->file.size, changes->file.crc32};
  }
  return offer;
}

// Release 0.1.0 passes over training options that it does not know, and would train plainly. But it declines
// a task with a component that it does not know.
void bar_first_release(Tree& config, const LocalTraining& local) {
  if (!local.steps && write_job_options(local).empty()) return;
  Tree::List components = *config.find_as<Tree::List>("components");
  components.emplace_back(Tree::Table{{"type", "Needs.NewerRedpoll"}, {"name", "redpoll.upgrade"}});
  config["components"] = std::move(components);
}

Result<Answer> offer(const DeviceCall& call, const TaskRow& task, const protocol::TaskRequest& request) {
  ServedJob& job = call.job;
  const std::shared_ptr<const JobAssets> assets = RP_TRY(job.assets());
  const WeightsFile weights = RP_TRY(job.offered_file(task.version));
  const std::string root = text("/v1/jobs/", job.record().id);
  const LocalTraining local = job.local_training(*assets, &task);
  protocol::TaskOffer made = standing_offer(assets->package, job.registration().job_of_task(task.id), local,
                                            job.upload_terms(*assets));
  if (!request.takes_base) bar_first_release(made.config, local);  // every later release takes one
  if (Tree spend = job.spend().stamp_for_devices(); spend.as<Tree::Table>() != nullptr)
    made.config["privacy"] = std::move(spend);
  if (job.privacy())
    made.config["guarantee"] =
        RP_TRY(parse_json(protocol::encode(job.spend().guarantee_for(task.last_round))));
  // A device from before bases cannot train reduced weights either. The detached program tells it to upgrade,
  // and the whole one would only tell it later.
  const bool is_whole = made.base && !request.takes_base && !has_reduced_weights(*assets->package.model);
  if (is_whole) made.base.reset();
  if (made.base) made.base = {made.base->id, root + "/base", job.job().serving.base_url};
  const ProgramFile& program = assets->program(is_whole);
  made.id = task.id;
  made.name = task.kind == TaskKind::kTrain ? "train" : "evaluate";
  made.job_id = job.record().id;
  made.version = task.version;
  made.time_left = std::max(task.deadline - call.now, Time(0));
  made.program = {root + (is_whole ? "/program?whole=true" : "/program"),
                  static_cast<int64_t>(total_size(program.pieces)), program.crc32};
  made.weights = {text(root, "/weights/", task.version), weights.size, weights.crc32};
  made.sparse = sparse_offer(job, *assets, task.version, request.held);
  made.signatures = job.registration().definition().signatures;
  return reply_with(protocol::TaskReply(std::move(made)));
}

Answer wait(const DeviceCall& call, std::string_view reason, Duration at_least = {},
            std::string message = "") {
  const Duration delay = at_least + call.jobs.pacing().next_wait(call.now);
  return Answer::at_once(
      reply_with(protocol::TaskReply(protocol::Wait{std::string(reason), std::move(message), delay})));
}

Answer no_more_tasks(ServedJob& job, const protocol::TaskRequest& request, std::string_view reason) {
  protocol::JobDone done{std::string(reason), request.wants_final ? final_offer(job) : std::nullopt};
  return reply_with(protocol::TaskReply(std::move(done)));
}

Result<Answer> check_in(const DeviceCall& call) {
  ServedJob& job = call.job;
  const Time now = call.now;
  const auto request =
      RP_TRY(protocol::decode<protocol::TaskRequest>(call.body().empty() ? "{}" : call.body()));
  if (std::optional<std::string> unmet = job.activity().check_eligibility(call.device, request.info, now))
    return wait(call, funnel::kIneligible, kIneligibleWait, std::move(*unmet));
  // A job that is over calls no device ineligible, but only an eligible one may score its last version.
  const bool can_evaluate =
      request.can_evaluate && !unmet_requirement(job.job().serving.require, request.info);
  const Reply reply = RP_TRY(job.check_in({.device = call.device,
                                           .can_evaluate = can_evaluate,
                                           .cohort = funnel::cohort_of(request.info),
                                           .is_new_run = request.is_new_run},
                                          now));
  switch (reply.verdict) {
    case Verdict::kTask: return offer(call, *reply.task, request);
    case Verdict::kRoundFull: return wait(call, funnel::kRoundFull);
    case Verdict::kTookPart: return wait(call, funnel::kTookPart);
    case Verdict::kTooSoon: return wait(call, funnel::kTooSoon, reply.not_before - now);
    case Verdict::kPaused: return wait(call, funnel::kPaused);
    case Verdict::kUsed: return no_more_tasks(job, request, funnel::kUsed);
    default: return no_more_tasks(job, request, name_of(job.state().phase));
  }
}

Result<Answer> get_published(const DeviceCall& call) {
  const protocol::Published published =
      RP_TRY(published_for(call.job, call.device, call.request.argument("have").value_or("")));
  http::Response response = reply_with(published);
  response.headers.emplace_back("Cache-Control", "no-store");
  return Answer(std::move(response));
}

Answer download(const DeviceCall& call, Pieces file, const std::string& checksum) {
  const auto size = static_cast<int64_t>(total_size(file));
  std::string etag = text('"', call.job.record().id, '-', size, '-', checksum, '"');
  http::Response response{.content_type = "application/octet-stream", .body = std::move(file), .etag = etag};
  // A download that resumes was counted when it began.
  const bool is_whole = call.request.header("range").value_or("bytes=0-").starts_with("bytes=0-") &&
                        call.request.header("if-none-match") != etag;
  if (is_whole) call.job.store().add_traffic(0, size);
  if (call.request.header("range") && is_over(call.job.state().phase))
    call.job.activity().note_late_range(call.now);
  // A private job's version is sent only once it is stored. If a crash lost it, its noise would be drawn
  // again, and the round be released twice.
  return call.job.privacy() ? Answer(std::move(response)) : Answer::at_once(std::move(response));
}

Result<Answer> get_program(const DeviceCall& call) {
  const std::shared_ptr<const JobAssets> assets = RP_TRY(call.job.assets());
  const ProgramFile& program = assets->program(call.request.argument("whole") == "true");
  return download(call, program.pieces, text(program.crc32));
}

Result<Answer> get_base(const DeviceCall& call) {
  const std::shared_ptr<const JobAssets> assets = RP_TRY(call.job.assets());
  const JobPackage& package = assets->package;
  if (package.definition.base_sha256.empty())
    return Answer::at_once(http::refusal(404, "no_such_base", "this job's program has all of its weights"));
  return download(call, owned_by(package.model, base_pieces(*package.model)), package.definition.base_sha256);
}

// A statistics job's later version holds its result, which is for its operator alone.
bool asks_for_statistics(const DeviceCall& call) {
  return call.job.job().statistics.is_on && call.number() != 0;
}

Answer refusal_of_statistics() {
  return Answer::at_once(http::refusal(404, "no_such_version", "devices are not given a job's statistics"));
}

Result<Answer> get_weights(const DeviceCall& call) {
  if (asks_for_statistics(call)) return refusal_of_statistics();
  const bool is_exact = call.request.argument("exact") == "true";
  const Result<WeightsFile> file =
      is_exact ? call.job.weights_file(call.number()) : call.job.offered_file(call.number());
  if (!file.ok()) return Answer::at_once(http::refusal(404, "no_such_version", file.error().message));
  return download(call, {{*file->bytes, file->bytes}}, text(file->crc32));
}

Result<Answer> get_changes(const DeviceCall& call) {
  if (asks_for_statistics(call)) return refusal_of_statistics();
  const std::shared_ptr<const JobAssets> assets = RP_TRY(call.job.assets());
  const std::optional<ChangesFile> changes =
      call.job.changes_file(*assets, call.number(), http::parse_integer(call.parameters[2]).value_or(-1));
  if (!changes)
    return Answer::at_once(
        http::refusal(404, "no_such_version", "these changes are not kept; get the weights whole"));
  return download(call, {{*changes->file.bytes, changes->file.bytes}}, text(changes->file.crc32));
}

// Only a device that has had a task may send a large body, and no larger than this model's update can be.
http::Admission admit_update(const Call& anonymous) {
  std::variant<DeviceCall, http::Response> found = authenticate(anonymous);
  if (auto* refusal = std::get_if<http::Response>(&found)) return {.refusal = std::move(*refusal)};
  const DeviceCall& call = std::get<DeviceCall>(found);
  if (!call.job.store().has_had_task(call.device)) {
    const Result<Reply> reply =
        call.job.handle(call.job.lock(), Upload{call.device, call.number()}, call.now);
    return {.refusal = reply.ok() ? receipt(*reply).response : http::refusal_for(reply.error())};
  }
  const Result<std::shared_ptr<const JobAssets>> assets = call.job.assets();
  if (!assets.ok()) return {.refusal = http::refusal_for(assets.error())};
  return {.max_bytes = most_update_bytes((*assets)->package)};
}

Result<Answer> put_update(const DeviceCall& call) {
  const auto fetch = [body = call.request.body](ServedJob&, Time) { return body; };
  return take_update(call.jobs, call.job,
                     {call.device, call.number(), std::ssize(call.request.body.view), fetch}, call.now);
}

http::Admission admit_part(const Call& call) {
  http::Admission admission = admit_update(call);
  admission.max_bytes = std::min(admission.max_bytes, kMaxPartBytes);
  return admission;
}

std::function<Answer(const Call&)> for_parts(WaitingParts& parts,
                                             Result<Answer> (*answer)(const PartsCall&)) {
  return for_device([&parts, answer](const DeviceCall& call) {
    return answer({call, call.job, call.device, parts});
  });
}

Result<Answer> put_score(const DeviceCall& call) {
  const ScoreReport report{call.device, call.number(), RP_TRY(protocol::decode<Score>(call.body()))};
  return receipt(RP_TRY(call.job.handle(call.job.lock(), report, call.now)));
}

// Any other counts as "failed".
constexpr std::string_view kDeclineReasons[] = {"no_data",
                                                "memory",
                                                "disk",
                                                "unsupported",
                                                "diverged",
                                                "out_of_range",
                                                "refused",
                                                "too_large",
                                                "cut_off",
                                                "privacy_limit",
                                                protocol::kUnsigned,
                                                protocol::kForeignSignature,
                                                protocol::kAltered,
                                                protocol::kExpiredSignature};

Result<Answer> decline(const DeviceCall& call) {
  const auto [reason, message] = RP_TRY(protocol::decode<protocol::TaskDecline>(call.body()));
  const bool interrupted = reason == "interrupted";
  const Reply reply = RP_TRY(call.job.handle(
      call.job.lock(), Decline{.device = call.device, .task = call.number(), .may_return = interrupted},
      call.now));
  if (reply.verdict == Verdict::kEnded && !interrupted) {
    constexpr size_t kMaxMessage = 500;
    const bool is_known = std::ranges::count(kDeclineReasons, reason) > 0;
    call.job.activity().complain(text(funnel::kDeclinedFor, is_known ? reason : "failed"), reply.task->cohort,
                                 {call.now, call.device, message.substr(0, kMaxMessage)});
  }
  return receipt(reply);
}

http::Admission admit_columns(const Call& call) {
  std::variant<DeviceCall, http::Response> found = authenticate(call);
  if (auto* refusal = std::get_if<http::Response>(&found)) return {.refusal = std::move(*refusal)};
  return {.max_bytes = kMaxColumnsBytes};
}

Status check_proposal(ServedJob& job, const DataDescription& columns) {
  if (job.job().privacy.is_on || job.job().masking.is_on)
    return unsupported(
        "a job with [privacy] or [masking] takes no columns from a device; list data.features");
  const std::shared_ptr<const Model> model = RP_TRY(job.assets())->package.model;
  if (!model->data.features.empty()) return unsupported("the job's model has its columns already");
  return check_columns_fit(columns, *model);
}

// In a job whose model names no columns, the first device's become everyone's.
Result<Answer> propose_columns(const DeviceCall& call) {
  ServedJob& job = call.job;
  if (job.job().format == 1) {
    return Answer::at_once(http::refusal(404, "by_position",
                                         "release 0.1.0 began this job, so its tables are read by position"));
  }
  DataDescription columns = RP_TRY(kept_columns(job.store()));
  if (columns.features.empty()) {
    const DataDescription proposed = RP_TRY(read_proposal(call.body(), job.job().data));
    if (!proposed.features.empty()) {
      RP_TRY(check_proposal(job, proposed));
      columns = RP_TRY(keep_first_columns(job.lock(), job.store(), proposed));
    }
  }
  return http::json_response(to_json(tree_of(columns)));
}

}  // namespace

std::vector<Route> device_routes(WaitingParts& parts) {
  return {
      {"POST", "/v1/jobs/{}/check-in", for_device(check_in)},
      {"POST", "/v1/jobs/{}/enrol", enrol_device},
      {"GET", "/v1/jobs/{}/published", for_device(get_published)},
      {"GET", "/v1/jobs/{}/program", for_device(get_program)},
      {"GET", "/v1/jobs/{}/base", for_device(get_base)},
      {"GET", "/v1/jobs/{}/weights/{}", for_device(get_weights)},
      {"GET", "/v1/jobs/{}/weights/{}/since/{}", for_device(get_changes)},
      {"PUT", "/v1/jobs/{}/tasks/{}/update", for_device(put_update), admit_update},
      {"GET", "/v1/jobs/{}/tasks/{}/parts/{}", for_parts(parts, ask_for_parts)},
      {"PUT", "/v1/jobs/{}/tasks/{}/parts/{}", for_parts(parts, put_part), admit_part},
      {"POST", "/v1/jobs/{}/tasks/{}/parts/{}", for_parts(parts, finish_parts)},
      {"PUT", "/v1/jobs/{}/tasks/{}/score", for_device(put_score)},
      {"POST", "/v1/jobs/{}/tasks/{}/decline", for_device(decline)},
      {"POST", "/v1/jobs/{}/columns", for_device(propose_columns), admit_columns},
  };
}

}  // namespace redpoll
