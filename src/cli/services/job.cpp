// redpoll job: managing the jobs of a running server.
#include "cli/services/job.h"

#include <algorithm>
#include <thread>

#include "base/files.h"
#include "cli/output/entries.h"
#include "cli/output/format.h"
#include "cli/output/terminal.h"
#include "cli/services/job_text.h"
#include "cli/services/owner_key.h"
#include "cli/shared.h"
#include "cli/usage.h"
#include "host/interop/adapter.h"
#include "host/job/access_keys.h"
#include "services/common/percent_encoding.h"
#include "services/common/secrets.h"
#include "services/server/core/package.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kModelTimeout = 600s;  // for the server to check or convert a large model

Result<Tree> post(const JobOptions& options, std::string_view action, Tree::Table fields = {}) {
  AdminClient client = RP_TRY(options.client());
  const std::string path = text(RP_TRY(path_of_job(options.job)), "/", action);
  const std::string body = to_json(std::move(fields));
  return client.fetch_json({.method = "POST",
                            .path = path,
                            .headers = {{"Content-Type", "application/json"}},
                            .body = bytes_of(body)});
}

// Polls the status until `is_done`, and outlasts a restart of the server. It follows the job's id, since a
// later job may take the name.
Result<Tree> watch(AdminClient& client, const std::string& job,
                   const std::function<bool(const Tree&)>& is_done) {
  const std::string first = RP_TRY(path_of_job(job));
  Tree status = RP_TRY(client.fetch_json({.path = first + "?hash=false"}));
  const std::string path = RP_TRY(path_of_job(text_at(status, "id")));
  Clock::time_point last_reply = Clock::now();
  for (std::chrono::milliseconds pause = 20ms; !is_done(status); pause = std::min(pause * 3 / 2, 500ms)) {
    std::this_thread::sleep_for(pause);
    Result<Tree> next = client.fetch_json({.path = path + "?hash=false"});
    if (next.ok()) {
      status = std::move(*next);
      last_reply = Clock::now();
    } else if (next.error().kind != ErrorKind::kIo || Clock::now() > last_reply + kMaxOutage) {
      return next.error();
    }
  }
  return status;
}

Result<Tree> wait_for_end(AdminClient& client, const std::string& job) {
  std::optional<Progress> progress;
  int64_t start = 0;
  return watch(client, job, [&](const Tree& status) {
    const std::string state = text_at(status, "status");
    if (state != "running" && state != "paused") return list_at(status, "pending_scores").empty();
    // The bar estimates the time left from its own start, so it counts only the rounds since then.
    if (!progress) {
      start = count_at(status, "rounds");
      progress.emplace("done", std::max<int64_t>(1, count_at(status, "total_rounds") - start));
      say(text(text_at(status, "name"), ": waiting for ",
               counted(count_at(status, "total_rounds") - start, "more round")));
    }
    const int64_t done = std::min(count_at(status, "rounds"), count_at(status, "total_rounds")) - start;
    progress->show(std::max<int64_t>(0, done), printable(text_at(status, "explanation")));
    return false;
  });
}

Result<Report> set_access(const JobOptions& options, bool revoked) {
  const Tree reply = RP_TRY(post(options, revoked ? "revoke" : "reinstate",
                                 {{options.is_user ? "user" : "device", options.device}}));
  const std::string device = quote(options.device);
  if (options.is_user) {
    return Report{reply, text(revoked ? "Revoked" : "Reinstated", " the user ", device,
                              "; devices known: ", count_at(reply, "devices"), ".\n")};
  }
  const std::string user = text_at(reply, "user");
  if (revoked && !user.empty())
    return Report{reply, text("Revoked ", device, ", a device of the user ", quote(user), ".\n")};
  if (!revoked) return Report{reply, text("Reinstated ", device, ", which may now enrol afresh.\n")};
  const bool* was_enrolled = reply.find_as<bool>("was_enrolled");
  const bool is_known = was_enrolled != nullptr && *was_enrolled;
  return Report{reply, text("Revoked ", device,
                            is_known ? ".\n" : ", although no device has enrolled with that id.\n")};
}

std::string new_token_text(const Tree& reply) {
  return text("Devices enrol with this token, which is shown only once:\n  ",
              printable(text_at(reply, "token")), "\n");
}

Result<Report> job_submit(const JobOptions& options) {
  const Job job = RP_TRY(load_job(options.job, options.overrides));
  AdminClient client = RP_TRY(options.client());
  const JobPackage checked = RP_TRY(package_job(job));
  std::string of_base;
  if (const std::optional<BaseId> base = checked.base()) {
    const bool was_sent = RP_TRY(client.store_base(base->sha256, base_pieces(*checked.model), kModelTimeout));
    of_base =
        text(was_sent ? "Sent" : "The server already had", " its base of ", byte_size(base->bytes), ".\n");
  }
  const Bytes package = encode_package(checked);
  const Tree reply = RP_TRY(client.fetch_json({.method = "POST",
                                               .headers = {{"Content-Type", "application/octet-stream"}},
                                               .body = package,
                                               .stall_timeout = kModelTimeout}));
  const bool* created = reply.find_as<bool>("created");
  const bool makes_token = needs_token(job.serving) && job.serving.token_file.empty();
  if (created == nullptr || !*created) {
    return Report{
        reply,
        text("The server already has ", quote(job.name), ", with ", progress_of(reply), " done.\n", of_base,
             makes_token ? "If its token is lost, `redpoll job token` makes another.\n" : "")};
  }
  return Report{reply, text("Submitted ", quote(job.name), " (", byte_size(std::ssize(package)), ") to ",
                            client.server(), ".\n", of_base,
                            text_at(reply, "token").empty() ? "" : new_token_text(reply))};
}

Result<Report> job_list(const JobOptions& options) {
  const Tree reply = RP_TRY(RP_TRY(options.client()).fetch_json({}));
  return Report{reply, list_text(list_at(reply, "jobs"))};
}

// A status is worth showing without it, as from an older server.
std::string steering_text_of(AdminClient& client, const Tree& status) {
  const std::string path = "/" + url_encoded(text_at(status, "id"));
  const Result<Tree> events = client.fetch_json({.path = path + "/events"});
  const Result<Tree> settings = client.fetch_json({.path = path + "/settings"});
  return events.ok() && settings.ok() ? steering_text(*events, *settings) : "";
}

Result<Report> listing(const JobOptions& options, std::string_view what,
                       std::string (*text_of)(const Tree&)) {
  const std::string path = text(RP_TRY(path_of_job(options.job)), "/", what);
  const Tree reply = RP_TRY(RP_TRY(options.client()).fetch_patiently({.path = path}));
  return Report{reply, text_of(reply)};
}

Result<Report> job_versions(const JobOptions& options) { return listing(options, "versions", versions_text); }
Result<Report> job_events(const JobOptions& options) { return listing(options, "events", events_text); }
Result<Report> job_settings(const JobOptions& options) { return listing(options, "settings", settings_text); }

Result<Report> job_status(const JobOptions& options) {
  AdminClient client = RP_TRY(options.client());
  std::string job = options.job;
  if (options.wait) job = text_at(RP_TRY(wait_for_end(client, job)), "id");
  const std::string path = RP_TRY(path_of_job(job));
  const Tree status = RP_TRY(client.fetch_json({.path = path, .stall_timeout = kModelTimeout}));
  Report report{status, status_text(status) + steering_text_of(client, status)};
  if (options.wait && text_at(status, "status") != "finished")
    report.failure =
        invalid(quote(text_at(status, "name")), " ended without finishing: ", text_at(status, "status"));
  return report;
}

Result<Report> job_revoke(const JobOptions& options) { return set_access(options, true); }
Result<Report> job_reinstate(const JobOptions& options) { return set_access(options, false); }

Result<std::string> format_to_download(const JobOptions& options) {
  const std::string extension = extension_of(options.out);
  if (options.trained && options.adapter) return invalid("give --trained or --adapter, not both");
  if (options.adapter) return "adapter_model";
  if (options.trained) {
    if (extension == ".safetensors") return "trained";
    return invalid(options.out, ": the trained tensors alone are saved as a .safetensors file");
  }
  if (extension == ".redpoll" || extension == ".safetensors" || extension == ".pte")
    return extension.substr(1);
  return invalid(options.out, ": a model is saved in the format of its extension, which must be one of ",
                 ".redpoll, .safetensors, .pte");
}

// One version's files, as they arrive.
class VersionDownload {
 public:
  VersionDownload(AdminClient& client, std::string job_path, const JobOptions& options)
      : client_(client), job_path_(std::move(job_path)), options_(options) {}

  Status fetch(std::string_view format, const ByteSink& sink) {
    // A second file is of the same version, though the job goes on.
    const std::string path =
        text(job_path_, "/versions/", version ? text(*version) : url_encoded(options_.version),
             "?format=", format, options_.batch_size > 0 ? text("&batch_size=", options_.batch_size) : "");
    const auto count = [&](ByteView part) {
      bytes += std::ssize(part);
      sink(part);
    };
    const HttpReply reply =
        RP_TRY(client_.send({.path = path, .stall_timeout = kModelTimeout, .sink = count}));
    version = http::parse_integer(reply.header("redpoll-version").value_or(""));
    if (version && reply.status == 200) return {};
    return invalid(client_.server(), " does not answer as a Redpoll server does");
  }

  std::optional<int64_t> version;
  int64_t bytes = 0;

 private:
  AdminClient& client_;
  std::string job_path_;
  const JobOptions& options_;
};

Result<Report> download_statistics(const JobOptions& options) {
  const std::string path = RP_TRY(path_of_job(options.job)) + "?hash=false";
  const Tree status = RP_TRY(RP_TRY(options.client()).fetch_patiently({.path = path}));
  if (status.find("statistics") == nullptr)
    return invalid(
        options.out,
        ": only a statistics job's result is saved as .json, and a model as .redpoll, .safetensors or .pte");
  if (status.find_non_null("statistics") == nullptr)
    return invalid(quote(options.job), " has no result. ", text_at(status, "explanation"));
  const std::string json = to_json(tree_at(status, "statistics")) + '\n';
  RP_TRY(write_file(options.out, bytes_of(json)));
  return Report{
      Tree::Table{{"version", count_at(status, "version")}, {"out", options.out}, {"bytes", json.size()}},
      text("Wrote the statistics of ", quote(options.job), " to ", printable(options.out), "\n")};
}

Result<Report> job_download(const JobOptions& options) {
  if (!options.adapter && extension_of(options.out) == ".json") return download_statistics(options);
  const std::string format = RP_TRY(format_to_download(options));
  if (options.version.empty()) return invalid("--version takes latest, best or a number");
  AdminClient client = RP_TRY(options.client());
  std::string job = options.job;
  if (options.version == "best") {
    const Tree status = RP_TRY(wait_for_scores(client, job));
    job = text_at(status, "id");
    if (const std::string failure = failure_text(status); !failure.empty())
      say(printable("warning: " + failure));
  }
  VersionDownload download(client, RP_TRY(path_of_job(job)), options);
  if (options.adapter) {
    AdapterFiles files;
    RP_TRY(download.fetch(format, [&](ByteView part) { append_bytes(files.weights, part); }));
    RP_TRY(download.fetch("adapter_config", [&](ByteView part) { append_bytes(files.config, part); }));
    RP_TRY(save_adapter_files(files, options.out));
  } else {
    RP_TRY(write_file_from(options.out, [&](const ByteSink& sink) { return download.fetch(format, sink); }));
  }
  return Report{
      Tree::Table{{"version", download.version}, {"out", options.out}, {"bytes", download.bytes}},
      text(
          "Wrote version ", *download.version, " of ", quote(options.job), " to ", printable(options.out),
          " (", byte_size(download.bytes), format == "pte" ? ", for inference" : "", ")\n",
          format == "redpoll" ? "" : "Only a .redpoll file holds any names of classes and normalisation.\n")};
}

Result<Report> job_token(const JobOptions& options) {
  Tree::Table fields;
  if (!options.new_token_file.empty())
    fields.emplace_back("token", RP_TRY(read_token_file(options.new_token_file)));
  const Tree reply = RP_TRY(post(options, "token", std::move(fields)));
  return Report{reply, text("Replaced the token of ", quote(text_at(reply, "name")),
                            "; devices that have enrolled keep their credentials.\n",
                            options.new_token_file.empty() ? new_token_text(reply) : "")};
}

using Run = Result<Report> (*)(const JobOptions&);

struct Subcommands {
  Command parent;
  const JobOptions& defaults;
};

/// Declares a subcommand with its own arguments, and then the options that all of them take.
void add_subcommand(Subcommands& job, const std::string& name, const std::string& summary,
                    const std::string& example, Run run,
                    const std::function<void(Command&, JobOptions&)>& declare_arguments) {
  Command command = job.parent.command(name, summary, text("job ", name, " ", example));
  JobOptions& options = command.runs(run);
  options = job.defaults;
  declare_arguments(command, options);
  command.optional("--server URL", options.http.server, "By default " + options.http.server);
  command.optional("--token-file FILE", options.token_file,
                   "Holds the admin token; by default REDPOLL_ADMIN_TOKEN does");
  command.optional("--ca-file FILE", options.http.ca_file,
                   "Trust these certificates, in place of the system's");
  command.flag("--allow-plain-http", options.http.allow_plain_http,
               "Talk to a server beyond loopback without TLS");
}

void takes_name(Command& command, JobOptions& options) {
  command.required("NAME", options.job, "The job's name or id");
}

void takes_device(Command& command, JobOptions& options) {
  takes_name(command, options);
  command.required("DEVICE", options.device, "The device's id");
  command.flag("--user", options.is_user, "DEVICE is a JWT's subject: that user, with all its devices");
}

void takes_version(Command& command, JobOptions& options) {
  takes_name(command, options);
  command.required("--version VERSION", options.version, "A version's number, best or latest");
}

void declare_steering(Subcommands& job) {
  add_subcommand(job, "set", "Change a job's keys; more rounds reopen a finished job",
                 "fashion local.learning_rate=0.01 federation.rounds=400", job_set,
                 [](Command& command, JobOptions& options) {
                   takes_name(command, options);
                   command.repeated("KEY=VALUE", options.overrides,
                                    "A job key; KEY= gives it its default again");
                   command.optional("--signature FILE", options.signature,
                                    "From `redpoll sign`, for the job as it will be");
                 });
  add_subcommand(job, "settings", "List the keys that a job can change", "fashion", job_settings, takes_name);
  add_subcommand(job, "versions", "List the versions that are kept", "fashion", job_versions, takes_name);
  add_subcommand(job, "rollback", "Go on from an earlier version's weights", "fashion --version 120",
                 job_rollback, takes_version);
  add_subcommand(
      job, "publish", "Name the version that devices are to use", "fashion --version best --share 0.1",
      job_publish, [](Command& command, JobOptions& options) {
        takes_version(command, options);
        command.number("--share S", options.share, 0.0, 1.0,
                       "The share of devices that get it; by default 1, and 0 withdraws it");
        command.repeated("--sign-key FILE", options.sign_keys, "Sign it here with this secret key");
        command.number("--days N", options.days, kMinSignatureDays, kMaxSignatureDays,
                       "Until that signature expires; by default 90");
        command.optional("--checked MODEL", options.checked,
                         "Sign only if it has the weights of this .redpoll file");
      });
  add_subcommand(job, "events", "List what operators have done to a job", "fashion", job_events, takes_name);
  add_subcommand(job, "delete", "Remove a job that has ended, with all its versions", "fashion", job_delete,
                 takes_name);
}

void declare_subcommands(Command& redpoll, const JobOptions& defaults) {
  Subcommands job{redpoll.command("job", "Manage the jobs of a running server", "job status fashion"),
                  defaults};
  add_subcommand(job, "submit", "Upload a job with its model and evaluation data",
                 "job.toml --server https://fl.example.org", job_submit,
                 [](Command& command, JobOptions& options) {
                   command.required("JOB", options.job, "The job file");
                   command.overrides(options.overrides, "federation.rounds=20");
                 });
  add_subcommand(job, "list", "List the jobs", "--token-file state/admin.token", job_list,
                 [](Command&, JobOptions&) {});
  add_subcommand(job, "status", "Show how far a job is, and what it waits for", "fashion --wait", job_status,
                 [](Command& command, JobOptions& options) {
                   takes_name(command, options);
                   command.flag("--wait", options.wait,
                                "First wait for the job to end; fail unless it finishes");
                 });
  add_subcommand(job, "pause", "Stop giving out tasks", "fashion", job_pause, takes_name);
  add_subcommand(job, "resume", "Go on with a paused job", "fashion", job_resume, takes_name);
  add_subcommand(job, "cancel", "End a job for good; its models stay", "fashion", job_cancel, takes_name);
  declare_steering(job);
  add_subcommand(
      job, "download", "Save a version of the model", "fashion --version best --out fashion.pte",
      job_download, [](Command& command, JobOptions& options) {
        takes_name(command, options);
        command.required("--out FILE", options.out,
                         "A .redpoll, .safetensors or inference .pte file; .json for statistics");
        command.optional("--version VERSION", options.version,
                         "latest (the default), best, or a version's number");
        command.number("--batch-size N", options.batch_size, 1, 1'000'000,
                       "The one that a .pte takes; by default as at export");
        command.flag("--trained", options.trained, "Only the tensors that training changes, as .safetensors");
        command.flag("--adapter", options.adapter, "The LoRA adapter, for peft; --out is then a folder");
      });
  add_subcommand(job, "revoke", "Turn a device away from now on", "fashion phone-17", job_revoke,
                 takes_device);
  add_subcommand(job, "reinstate", "Let a revoked device, or one that lost its credential, enrol again",
                 "fashion phone-17", job_reinstate, takes_device);
  add_subcommand(job, "token", "Replace the token that devices enrol with", "fashion", job_token,
                 [](Command& command, JobOptions& options) {
                   takes_name(command, options);
                   command.optional("--from FILE", options.new_token_file,
                                    "Holds the new token; by default the server makes one");
                 });
}

}  // namespace

Result<std::string> path_of_job(const std::string& job) {
  if (job.empty()) return invalid("the job's name is empty; `redpoll job list` shows the names");
  return "/" + url_encoded(job);
}

// A running job may always have some score pending, so only the versions that exist now are waited for.
Result<Tree> wait_for_scores(AdminClient& client, const std::string& job) {
  std::optional<int64_t> latest;
  return watch(client, job, [&](const Tree& status) {
    const std::span<const Tree> pending = list_at(status, "pending_scores");
    if (pending.empty()) return true;
    if (!latest) {
      latest = std::max(count_at(status, "version"), count_at(status, "rounds"));
      say(text("Waiting for ", counted(std::ssize(pending), "version"), " to be scored"));
    }
    return pending[0].number() > static_cast<double>(*latest);
  });
}

void declare_job(Command& redpoll) { declare_subcommands(redpoll, {}); }

Result<Tree> run_job_command(std::span<const std::string> arguments, const JobOptions& defaults) {
  const Action action =
      RP_TRY(parse_arguments(arguments, [&](Command& redpoll) { declare_subcommands(redpoll, defaults); }));
  return RP_TRY(action()).json;
}

}  // namespace redpoll
