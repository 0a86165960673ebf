// The routes of NVIDIA FLARE's edge protocol; here, /job and /task. docs/protocol.md says how ours differ.
#include "host/job/device_config.h"
#include "services/server/api/flare/call.h"
#include "services/server/api/flare/encoder.h"
#include "services/server/core/flare_model.h"
#include "services/server/core/funnel.h"

namespace redpoll {
namespace flare {
namespace {

// Replaces each "@name" in the config's lists by that component. FLARE's iOS client silently skips a
// reference, even to a privacy filter.
void inline_references(Tree& config) {
  const Tree::List components = *config.find_as<Tree::List>("components");
  for (auto& [key, value] : std::get<Tree::Table>(config.value)) {
    if (key == "components" || value.as<Tree::List>() == nullptr) continue;
    for (Tree& item : std::get<Tree::List>(value.value)) {
      const auto named = std::ranges::find_if(components, [&](const Tree& component) {
        return text("@", *component.find_as<std::string>("name")) == *item.as<std::string>();
      });
      if (named != components.end()) item = *named;
    }
  }
}

Result<Answer> get_job(const FlareCall& call) {
  ServedJob& job = call.job;
  if (is_over(job.state().phase)) return job_over(job);
  const std::shared_ptr<const JobAssets> assets = RP_TRY(job.assets());
  Tree config = device_config(job.job(), job.local_training(*assets, nullptr), assets->package.model->data);
  if (call.caller.is_ios()) inline_references(config);
  return reply("OK", {{"job_id", job.record().id},
                      {"job_name", job.record().name},
                      {"job_data", Tree::Table{{"config", std::move(config)}}}});
}

Tree tree_of(const Cookie& cookie) {
  return Tree::Table{{"model_version", cookie.model_version},
                     {"device_selection_id", cookie.device_selection_id}};
}

// Android reads `retry_wait` as milliseconds and iOS as seconds, and iOS drops a cookie that is not repeated.
Answer wait(const FlareCall& call, std::string_view reason, std::string message, Duration at_least = {}) {
  const Duration delay =
      std::min<Duration>(at_least, std::chrono::hours(24)) + call.jobs.pacing().next_wait(call.now);
  const int64_t seconds = std::chrono::ceil<std::chrono::seconds>(delay).count();
  Tree::Table fields = {{"job_id", call.job.record().id},
                        {"retry_wait", call.caller.is_android() ? delay.count() : seconds},
                        {"retry_after_ms", delay.count()},
                        {"reason", std::string(reason)},
                        {"message", std::move(message)}};
  if (call.envelope.cookie) fields.emplace_back("cookie", tree_of(*call.envelope.cookie));
  return Answer::at_once(reply("RETRY", std::move(fields)));
}

Tree meta_of(const FlareCall& call, const TaskRow& task, const LocalTraining& local) {
  const Job& job = call.job.job();
  const Steering& steering = call.job.steering();
  Tree::Table meta = {{"model_version", task.version + 1}};
  if (!sends_weights(job)) {
    meta.insert(meta.end(), {{"model_buffer_type", "executorch"},
                             {"model_buffer_native_format", "binary"},
                             {"model_buffer_encoding", "base64"}});
  }
  // Android would take any rate here for 0.1.
  if (call.caller.is_android()) return meta;
  // A device reads the config once, when it joins. So each task has whatever may differ from some config.
  const double rate = local.optimizer.rate();
  if (rate != job.local.optimizer.rate() || steering.has_changed("local.learning_rate"))
    meta.emplace_back("learning_rate", rate);
  if (steering.has_changed("local.epochs")) meta.emplace_back("num_epochs", local.epochs);
  if (steering.has_changed("local.batch_size")) meta.emplace_back("batch_size", local.batching.batch_size);
  return meta;
}

// The reply to /task: `front` is its JSON up to the model, which is shared and not copied.
http::Response with_model(const std::string& front, Payload& payload) {
  const Result<SharedBytes>& model = payload.json();
  if (!model.ok()) return retry_reply(model.error().message);
  return {.body = {http::share(front), *model, {bytes_of("}}")}}};
}

Result<Answer> offer(const FlareCall& call, const TaskRow& task, int64_t selection) {
  ServedJob& job = call.job;
  const std::shared_ptr<Payload> payload = RP_TRY(payload_of(job, task.version));
  const LocalTraining local = job.local_training(*RP_TRY(job.assets()), &task);
  std::string front = to_json(
      Tree::Table{{"status", "OK"},
                  {"job_id", job.record().id},
                  {"retry_wait", 0},
                  {"task_id", text(task.id)},
                  {"task_name", "train"},
                  {"counts_once", true},
                  {"cookie", tree_of({.model_version = task.version + 1, .device_selection_id = selection})},
                  {"task_data", Tree::Table{{"kind", sends_weights(job.job()) ? "WEIGHTS" : "APP_DEFINED"},
                                            {"meta", meta_of(call, task, local)}}}});
  front.replace(front.size() - 2, 2, R"(,"data":)");  // the model goes inside the last two braces
  const auto with_traffic_counted = [](ServedJob& served, http::Response response) {
    for (const SharedBytes& part : response.body) served.store().add_traffic(0, std::ssize(part.view));
    return Answer(std::move(response));
  };
  if (payload->is_ready()) return with_traffic_counted(job, with_model(front, *payload));
  return Answer::later(WorkQueue::kEncoding, [=, id = job.record().id] {
    return Answer::back([=, response = with_model(front, *payload)](Jobs& jobs, Time /*now*/) {
      ServedJob* served = jobs.find(id);
      return served != nullptr ? with_traffic_counted(*served, response) : Answer(response);
    });
  });
}

Result<Answer> get_task(const FlareCall& call) {
  ServedJob& job = call.job;
  const Caller& caller = call.caller;
  const Time now = call.now;
  keep_simulator_alive(job, caller.device, now);
  if (std::optional<std::string> unmet = job.activity().check_eligibility(caller.device, caller.info, now))
    return wait(call, funnel::kIneligible, std::move(*unmet), kIneligibleWait);
  if (const std::optional<Denial> denial = admit_to_first_task(job, caller.device, caller.applicant)) {
    if (denial->wait.count() == 0) return denied(*denial);
    return wait(call, denial->reason, denial->message, std::chrono::ceil<Duration>(denial->wait));
  }
  const int64_t selection = selection_id(job, caller.device);
  const Reply outcome =
      RP_TRY(job.check_in({.device = caller.device, .cohort = funnel::cohort_of(caller.info)}, now));
  switch (outcome.verdict) {
    case Verdict::kTask: return offer(call, *outcome.task, selection);
    case Verdict::kRoundFull: return wait(call, funnel::kRoundFull, "the round has no free client slot");
    case Verdict::kTookPart: return wait(call, funnel::kTookPart, "this device has taken part in this round");
    case Verdict::kTooSoon:
      return wait(call, funnel::kTooSoon, "this device took part too recently", outcome.not_before - now);
    case Verdict::kPaused: return wait(call, funnel::kPaused, "the job is paused");
    case Verdict::kUsed:
      return reply("DONE", {{"reason", "used"}, {"message", "the job uses each device only once"}});
    default: return job_over(job);
  }
}

}  // namespace
}  // namespace flare

std::vector<Route> flare_routes() {
  using flare::for_device;
  using flare::Purpose;
  std::vector<Route> routes = {
      {"POST", "/task", for_device(Purpose::kWork, flare::get_task)},
      {"POST", "/result", for_device(Purpose::kWork, flare::post_result), flare::admit_result},
      {"POST", "/selection", for_device(Purpose::kSelection, flare::get_selection)},
      {"POST", "/job", for_device(Purpose::kJob, flare::get_job)},
  };
  for (Route& route : routes) {
    route.unavailable = [] { return flare::retry_reply("the server cannot store anything just now"); };
    route.job_of = [purpose = route.pattern == "/job" ? Purpose::kJob : Purpose::kWork](
                       const http::Request& request) { return flare::job_named_in(request, purpose); };
  }
  return routes;
}

}  // namespace redpoll
