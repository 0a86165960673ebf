#include "cli/services/job.h"

#include <algorithm>
#include <cstdlib>
#include <thread>

#include "base/files.h"
#include "cli/output/entries.h"
#include "cli/output/format.h"
#include "cli/output/terminal.h"
#include "cli/services/admin_client.h"
#include "cli/services/job_text.h"
#include "cli/shared.h"
#include "services/common/tokens.h"
#include "services/server/core/package.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kLongWork = 600s;  // for the server to check or convert a large model
constexpr auto kLongestOutage = 60s;
constexpr uint64_t kMaxModelBytes = uint64_t{4} << 30;

Result<std::string> path_of(const std::string& job) {
  if (job.empty()) return invalid("the job's name is empty; `redpoll job list` shows the names");
  return "/" + url_encoded(job);
}

Result<Tree> post(const JobOptions& options, std::string_view action, Tree::Table fields = {}) {
  AdminClient client = RP_TRY(AdminClient::create(options));
  const std::string path = text(RP_TRY(path_of(options.job)), "/", action);
  const std::string body = to_json(std::move(fields));
  return client.ask({"POST", path, {{"Content-Type", "application/json"}}, bytes_of(body)});
}

Result<Report> control(const JobOptions& options, std::string_view action, std::string_view done) {
  const Tree job = RP_TRY(post(options, action));
  return Report{job, text(done, " ", quote(words_at(job, "name")), " after ", progress_of(job), ".\n")};
}

// Asks for the status until `is_done`, and outlasts a restart of the server. It follows the job's id, since a
// later job may take the name.
Result<Tree> watch(AdminClient& client, const std::string& job,
                   const std::function<bool(const Tree&)>& is_done) {
  const std::string first = RP_TRY(path_of(job));
  Tree status = RP_TRY(client.ask({.path = first + "?hash=false"}));
  const std::string path = RP_TRY(path_of(words_at(status, "id")));
  Clock::time_point heard = Clock::now();
  for (std::chrono::milliseconds pause = 20ms; !is_done(status); pause = std::min(pause * 3 / 2, 500ms)) {
    std::this_thread::sleep_for(pause);
    Result<Tree> next = client.ask({.path = path + "?hash=false"});
    if (next.ok()) {
      status = std::move(*next);
      heard = Clock::now();
    } else if (next.error().kind != ErrorKind::kIo || Clock::now() > heard + kLongestOutage) {
      return next.error();
    }
  }
  return status;
}

Result<Tree> wait_for_end(AdminClient& client, const std::string& job) {
  std::optional<Progress> progress;
  int64_t start = 0;
  return watch(client, job, [&](const Tree& status) {
    const std::string state = words_at(status, "status");
    if (state != "running" && state != "paused") return list_at(status, "pending_scores").empty();
    // The bar reckons the time left from its own beginning, so it counts the rounds since then.
    if (!progress) {
      start = count_at(status, "rounds");
      progress.emplace("done", std::max<int64_t>(1, count_at(status, "total_rounds") - start));
      say(text(words_at(status, "name"), ": waiting for ",
               counted(count_at(status, "total_rounds") - start, "more round")));
    }
    const int64_t done = std::min(count_at(status, "rounds"), count_at(status, "total_rounds")) - start;
    progress->show(std::max<int64_t>(0, done), printable(words_at(status, "explanation")));
    return false;
  });
}

// A running job may always have some score pending, so only the versions that exist now are waited for.
Result<Tree> wait_for_scores(AdminClient& client, const std::string& job) {
  std::optional<int64_t> latest;
  return watch(client, job, [&](const Tree& status) {
    const std::span<const Tree> pending = list_at(status, "pending_scores");
    if (pending.empty()) return true;
    if (!latest) {
      latest = count_at(status, "rounds");
      say(text("Waiting for ", counted(std::ssize(pending), "version"), " to be scored"));
    }
    return pending[0].number() > static_cast<double>(*latest);
  });
}

Result<Report> set_access(const JobOptions& options, bool revoked) {
  const Tree reply = RP_TRY(post(options, revoked ? "revoke" : "reinstate", {{"device", options.device}}));
  const std::string device = quote(options.device);
  if (!revoked) return Report{reply, text("Reinstated ", device, ", which may now enrol afresh.\n")};
  const bool* was_enrolled = reply.find_as<bool>("was_enrolled");
  const bool is_known = was_enrolled != nullptr && *was_enrolled;
  return Report{reply, text("Revoked ", device,
                            is_known ? ".\n" : ", although no device has enrolled with that id.\n")};
}

std::string shown_once(const Tree& reply) {
  return text("Devices enrol with this token, which is shown only once:\n  ",
              printable(words_at(reply, "token")), "\n");
}

}  // namespace

Result<Report> job_submit(const JobOptions& options) {
  const Job job = RP_TRY(load_job(options.job, options.overrides));
  AdminClient client = RP_TRY(AdminClient::create(options));
  const JobPackage checked = RP_TRY(package_job(job));
  const Bytes package = encode_package(checked);
  const Tree reply = RP_TRY(client.ask({.method = "POST",
                                        .headers = {{"Content-Type", "application/octet-stream"}},
                                        .body = package,
                                        .patience = kLongWork}));
  const bool* created = reply.find_as<bool>("created");
  const bool makes_token = job.serving.access == DeviceAccess::kToken && job.serving.token_file.empty();
  if (created == nullptr || !*created) {
    return Report{reply,
                  text("The server already has ", quote(job.name), ", with ", progress_of(reply), " done.\n",
                       makes_token ? "If its token is lost, `redpoll job token` makes another.\n" : "")};
  }
  return Report{reply, text("Submitted ", quote(job.name), " (", byte_size(std::ssize(package)), ") to ",
                            client.server(), ".\n", makes_token ? shown_once(reply) : "")};
}

Result<Report> job_list(const JobOptions& options) {
  const Tree reply = RP_TRY(RP_TRY(AdminClient::create(options)).ask({}));
  return Report{reply, list_text(list_at(reply, "jobs"))};
}

Result<Report> job_status(const JobOptions& options) {
  AdminClient client = RP_TRY(AdminClient::create(options));
  std::string job = options.job;
  if (options.wait) job = words_at(RP_TRY(wait_for_end(client, job)), "id");
  const std::string path = RP_TRY(path_of(job));
  const Tree status = RP_TRY(client.ask({.path = path, .patience = kLongWork}));
  Report report{status, status_text(status)};
  if (options.wait && words_at(status, "status") != "finished")
    report.failure =
        invalid(quote(words_at(status, "name")), " ended without finishing: ", words_at(status, "status"));
  return report;
}

Result<Report> job_pause(const JobOptions& options) { return control(options, "pause", "Paused"); }
Result<Report> job_resume(const JobOptions& options) { return control(options, "resume", "Resumed"); }
Result<Report> job_cancel(const JobOptions& options) { return control(options, "cancel", "Cancelled"); }
Result<Report> job_revoke(const JobOptions& options) { return set_access(options, true); }
Result<Report> job_reinstate(const JobOptions& options) { return set_access(options, false); }

Result<Report> job_download(const JobOptions& options) {
  const std::string extension = extension_of(options.out);
  if (extension != ".redpoll" && extension != ".safetensors" && extension != ".pte") {
    return invalid(options.out, ": a model is saved in the format of its extension, which must be one of ",
                   ".redpoll, .safetensors, .pte");
  }
  if (options.version.empty()) return invalid("--version takes latest, best or a number");
  AdminClient client = RP_TRY(AdminClient::create(options));
  std::string job = options.job;
  if (options.version == "best") {
    const Tree status = RP_TRY(wait_for_scores(client, job));
    job = words_at(status, "id");
    if (const std::string failure = failure_text(status); !failure.empty())
      say(printable("warning: " + failure));
  }
  const std::string path =
      text(RP_TRY(path_of(job)), "/versions/", url_encoded(options.version), "?format=", extension.substr(1),
           options.batch_size > 0 ? text("&batch_size=", options.batch_size) : "");
  const HttpReply reply =
      RP_TRY(client.send({.path = path, .max_reply_bytes = kMaxModelBytes, .patience = kLongWork}));
  const std::optional<std::string_view> stated = reply.header("redpoll-version");
  if (!stated) return invalid(client.server(), " does not answer as a Redpoll server does");
  const int64_t version = std::strtoll(std::string(*stated).c_str(), nullptr, 10);
  RP_TRY(write_file(options.out, reply.body));
  return Report{
      Tree::Table{{"version", version}, {"out", options.out}, {"bytes", reply.body.size()}},
      text("Wrote version ", version, " of ", quote(options.job), " to ", printable(options.out), " (",
           byte_size(std::ssize(reply.body)), extension == ".pte" ? ", for inference" : "", ")\n",
           extension == ".redpoll" ? ""
                                   : "Only a .redpoll file holds any names of classes and normalisation.\n")};
}

Result<Report> job_token(const JobOptions& options) {
  Tree::Table fields;
  if (!options.new_token_file.empty())
    fields.emplace_back("token", RP_TRY(read_token_file(options.new_token_file)));
  const Tree reply = RP_TRY(post(options, "token", std::move(fields)));
  return Report{reply, text("Replaced the token of ", quote(words_at(reply, "name")),
                            "; devices that have enrolled keep their credentials.\n",
                            options.new_token_file.empty() ? shown_once(reply) : "")};
}

}  // namespace redpoll
