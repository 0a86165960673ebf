#include "services/server/api/admin/admin_routes.h"

#include <limits>
#include <mutex>

#include "host/job/model_hash.h"
#include "services/common/log.h"
#include "services/common/secrets.h"
#include "services/server/api/admin/every_job.h"
#include "services/server/api/admin/job_views.h"
#include "services/server/api/admin/orders.h"

namespace redpoll::admin {
namespace {

constexpr uint64_t kMaxPackage = uint64_t{2} << 30;
constexpr int64_t kMaxPage = 10'000;
constexpr int64_t kDefaultPage = 1000;

using JobHandler = std::function<Answer(const Call&, ServedJob&)>;

http::Response no_such_job(const Call& call) {
  std::vector<std::string> names;
  for (const Lanes::Listed& job : call.lanes.jobs()) names.push_back(job->record.name);
  const std::optional<std::string> nearest = nearest_word(call.parameters[0].substr(0, 256), names);
  return http::refusal(404, "no_such_job",
                       text("there is no job ", quote(call.parameters[0]),
                            nearest ? text("; did you mean ", quote(*nearest), "?") : ""));
}

// A route whose first parameter is a job's id or name.
Route job_route(std::string_view method, std::string_view pattern, JobHandler handler) {
  const auto answer = [handler = std::move(handler)](const Call& call) {
    ServedJob* job = call.jobs.find(call.parameters[0]);
    return job != nullptr ? handler(call, *job) : Answer::at_once(no_such_job(call));
  };
  return {.method = method, .pattern = pattern, .answer = answer, .admin = true};
}

Answer list(const Call& call) {
  return from_every_job<Tree>(
      call, [](ServedJob& job, Jobs& jobs, Time now) { return Tree(summary_of(job, jobs, now)); },
      [](Tree::List jobs) {
        return reply_with(Tree::Table{{"jobs", std::move(jobs)}});
      });
}

// The hash of each job's latest version that was asked for. Any threads may use it.
class ModelHashes {
 public:
  std::optional<std::string> find(int64_t job, int64_t version) const {
    const std::lock_guard lock(mutex_);
    const auto found = by_job_.find(job);
    if (found == by_job_.end() || found->second.first != version) return std::nullopt;
    return found->second.second;
  }

  Result<std::string> compute(int64_t job, int64_t version, const JobAssets& assets,
                              const std::shared_ptr<const Bytes>& weights) {
    if (std::optional<std::string> known = find(job, version)) return std::move(*known);
    std::string hash = weights_sha256(RP_TRY(model_with_weights(assets, *weights, weights)));
    const std::lock_guard lock(mutex_);
    by_job_[job] = {version, hash};
    return hash;
  }

 private:
  mutable std::mutex mutex_;
  std::map<int64_t, std::pair<int64_t, std::string>> by_job_;
};

Answer status(const Call& call, ServedJob& job, const std::shared_ptr<ModelHashes>& hashes) {
  const auto with_hash = [view = status_of(job, call.jobs, call.now)](Tree hash) {
    Tree::Table whole = view;
    whole.emplace_back("model_sha256", std::move(hash));
    return Answer::at_once(reply_with(std::move(whole)));
  };
  const int64_t key = job.record().key;
  const int64_t version = job.state().version;
  if (call.request.argument("hash") == "false") return with_hash({});
  if (const std::optional<std::string> hash = hashes->find(key, version)) return with_hash(*hash);
  // The rest of the status matters most when the server is in trouble.
  if (call.jobs.storage_trouble() || job.outages().is_short_of_memory()) return with_hash({});
  const Result<std::shared_ptr<const JobAssets>> assets = job.assets();
  const Result<WeightsFile> weights = job.weights_file(version);
  if (!assets.ok() || !weights.ok()) return with_hash({});
  return Answer::later(WorkQueue::kAdmin, [=, assets = *assets, bytes = weights->bytes]() -> Answer {
    return with_hash(RP_TRY(hashes->compute(key, version, *assets, bytes)));
  });
}

Answer page_of_rounds(const Call& call, ServedJob& job) {
  const http::Request& request = call.request;
  const int64_t first = RP_TRY(
      parse_count(request.argument("from").value_or("0"), "from", 0, std::numeric_limits<int64_t>::max()));
  const std::optional<std::string_view> asked = request.argument("limit");
  const int64_t limit = asked ? RP_TRY(parse_count(*asked, "limit", 1, kMaxPage)) : kDefaultPage;
  const std::vector<RoundRecord> records = job.store().rounds(first, limit);
  Tree::List rounds;
  for (const RoundRecord& record : records) {
    Tree& view = rounds.emplace_back(view_of(record));
    if (const std::optional<int64_t> source = job.steering().source_of(record.version))
      view["rollback_to"] = *source;
  }
  const bool has_more = !records.empty() && records.back().version < job.state().version;
  return Answer::at_once(reply_with(Tree::Table{
      {"rounds", std::move(rounds)}, {"next", has_more ? Tree(records.back().version + 1) : Tree()}}));
}

Answer versions(const Call& /*call*/, ServedJob& job) {
  return Answer::at_once(reply_with(versions_of(job)));
}

// An operator's order. Its reply, as that of any change, waits until it is stored.
JobHandler control(Control order, const char* verb, const char* summary) {
  return [=](const Call& call, ServedJob& job) {
    return once(call.request, job, [&](const Transaction& transaction) -> Answer {
      const Phase before = job.state().phase;
      if (is_over(before) && !(before == Phase::kCancelled && order == Control::kCancel)) {
        return http::refusal(
            409, "job_over",
            text("cannot ", verb, " ", quote(job.record().name), ": its status is ", name_of(before)));
      }
      RP_TRY(job.handle(transaction, order, call.now));
      if (job.state().phase != before) job.events().record(transaction, {verb, summary}, call.now);
      return reply_with(summary_of(job, call.jobs, call.now));
    });
  };
}

// A key of the JSON body; nothing if it is left out.
Result<std::optional<std::string>> text_in_body(const http::Request& request, std::string_view key) {
  if (request.body.view.empty()) return std::nullopt;
  // The parser's message may quote the body, which may hold a token.
  const Result<Tree> body = parse_json(as_text(request.body.view));
  if (!body.ok() || body->as<Tree::Table>() == nullptr) return invalid("the body must be a JSON object");
  for (const auto& entry : *body->as<Tree::Table>()) {
    if (entry.first != key || entry.second.as<std::string>() == nullptr)
      return invalid("the body may hold only ", quote(key), ", as a string");
  }
  const auto* value = body->find_as<std::string>(key);
  return value == nullptr ? std::nullopt : std::optional(*value);
}

Answer replace_token(const Call& call, ServedJob& job) {
  if (job.job().serving.access == DeviceAccess::kOpen)
    return invalid("the job ", quote(job.record().name), " is open to all devices, and has no token");
  const std::optional<std::string> chosen = RP_TRY(text_in_body(call.request, "token"));
  const std::string token = chosen ? RP_TRY(clean_token(*chosen)) : new_secret();
  RP_TRY(check_enrolment_token(token));
  job.registration().set_token_hash(job.lock(), hash_secret(token));
  log_event(LogLevel::kInfo, "token_replaced", {{"job", job.record().name}});
  return reply_with(Tree::Table{{"name", job.record().name}, {"token", chosen ? Tree() : Tree(token)}});
}

}  // namespace

Result<int64_t> parse_count(std::string_view digits, std::string_view what, int64_t min, int64_t max) {
  const std::optional<int64_t> number = http::parse_integer(digits);
  if (number && *number >= min && *number <= max) return *number;
  return invalid(what, " must be a whole number from ", min, " to ", max, ", but is ", quote(digits));
}

}  // namespace redpoll::admin

namespace redpoll {

std::vector<Route> admin_routes() {
  using namespace admin;
  const auto hashes = std::make_shared<ModelHashes>();
  return {
      {.method = "POST",
       .pattern = "/v1/admin/jobs",
       .answer = submit,
       .admit = [](const Call&) { return http::Admission{kMaxPackage}; },
       .admin = true},
      {.method = "GET", .pattern = "/v1/admin/bases/{}", .answer = look_for_base, .admin = true},
      {.method = "PUT",
       .pattern = "/v1/admin/bases/{}",
       .answer = put_base,
       .admit = [](const Call&) { return http::Admission{kMaxBaseBytes}; },
       .admin = true},
      {.method = "GET", .pattern = "/v1/admin/jobs", .answer = list, .admin = true},
      job_route("GET", "/v1/admin/jobs/{}",
                [hashes](const Call& call, ServedJob& job) { return status(call, job, hashes); }),
      job_route("DELETE", "/v1/admin/jobs/{}", delete_ended),
      job_route("GET", "/v1/admin/jobs/{}/rounds", page_of_rounds),
      job_route("GET", "/v1/admin/jobs/{}/events", list_events),
      job_route("GET", "/v1/admin/jobs/{}/versions", versions),
      job_route("GET", "/v1/admin/jobs/{}/versions/{}", download_model),
      job_route("GET", "/v1/admin/jobs/{}/versions/{}/offer", show_offer),
      job_route("GET", "/v1/admin/jobs/{}/settings", list_settings),
      job_route("POST", "/v1/admin/jobs/{}/settings", change_settings),
      job_route("POST", "/v1/admin/jobs/{}/rollback", roll_back),
      job_route("POST", "/v1/admin/jobs/{}/pause", control(Control::kPause, "pause", "Paused.")),
      job_route("POST", "/v1/admin/jobs/{}/resume", control(Control::kResume, "resume", "Resumed.")),
      job_route("POST", "/v1/admin/jobs/{}/cancel", control(Control::kCancel, "cancel", "Cancelled.")),
      job_route("POST", "/v1/admin/jobs/{}/publish", publish),
      job_route("POST", "/v1/admin/jobs/{}/revoke",
                [](const Call& call, ServedJob& job) { return set_revoked(call, job, true); }),
      job_route("POST", "/v1/admin/jobs/{}/reinstate",
                [](const Call& call, ServedJob& job) { return set_revoked(call, job, false); }),
      job_route("POST", "/v1/admin/jobs/{}/token", replace_token),
      {.method = "GET", .pattern = "/metrics", .answer = metrics, .admin = true},
  };
}

}  // namespace redpoll
