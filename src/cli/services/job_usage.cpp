// What each command of `redpoll job` takes.
#include "cli/services/job.h"
#include "cli/usage.h"

namespace redpoll {
namespace {

constexpr const char* kNameHelp = "The job's name or id";

using Run = Result<Report> (*)(const JobOptions&);

void declare_own(Command& job, const std::string& name, const std::string& summary,
                 const std::string& example, Run run,
                 const std::function<void(Command&, JobOptions&)>& declare_arguments) {
  Command command = job.command(name, summary, text("job ", name, " ", example));
  JobOptions& options = command.runs(run);
  declare_arguments(command, options);
  command.optional("--server URL", options.server, "By default " + options.server);
  command.optional("--token-file FILE", options.token_file,
                   "Holds the admin token; by default REDPOLL_ADMIN_TOKEN does");
  command.optional("--ca-file FILE", options.ca_file, "Trust these certificates, in place of the system's");
  command.flag("--allow-plain-http", options.allow_plain_http,
               "Talk to a server beyond loopback without TLS");
}

void takes_name(Command& command, JobOptions& options) { command.required("NAME", options.job, kNameHelp); }

void takes_device(Command& command, JobOptions& options) {
  takes_name(command, options);
  command.required("DEVICE", options.device, "The device's id");
}

}  // namespace

void declare_job(Command& redpoll) {
  Command job = redpoll.command("job", "Manage the jobs of a running server", "job status fashion");
  declare_own(job, "submit", "Upload a job with its model and evaluation data",
              "job.toml --server https://fl.example.org", job_submit,
              [](Command& command, JobOptions& options) {
                command.required("JOB", options.job, "The job file");
                command.overrides(options.overrides, "federation.rounds=20");
              });
  declare_own(job, "list", "List the jobs", "--token-file state/admin.token", job_list,
              [](Command&, JobOptions&) {});
  declare_own(job, "status", "Show how far a job is, and what it waits for", "fashion --wait", job_status,
              [](Command& command, JobOptions& options) {
                takes_name(command, options);
                command.flag("--wait", options.wait,
                             "First wait for the job to end; fail unless it finishes");
              });
  declare_own(job, "pause", "Stop giving out tasks", "fashion", job_pause, takes_name);
  declare_own(job, "resume", "Go on with a paused job", "fashion", job_resume, takes_name);
  declare_own(job, "cancel", "End a job for good; its models stay", "fashion", job_cancel, takes_name);
  declare_own(job, "download", "Save a version of the model", "fashion --version best --out fashion.pte",
              job_download, [](Command& command, JobOptions& options) {
                takes_name(command, options);
                command.required("--out FILE", options.out,
                                 "A .redpoll, .safetensors or inference .pte file");
                command.optional("--version VERSION", options.version,
                                 "latest (the default), best, or a round's number");
                command.number("--batch-size N", options.batch_size, 1, 1'000'000,
                               "The one that a .pte takes; by default as at export");
              });
  declare_own(job, "revoke", "Turn a device away from now on", "fashion phone-17", job_revoke, takes_device);
  declare_own(job, "reinstate", "Let a revoked device, or one that lost its credential, enrol again",
              "fashion phone-17", job_reinstate, takes_device);
  declare_own(job, "token", "Replace the token that devices enrol with", "fashion", job_token,
              [](Command& command, JobOptions& options) {
                takes_name(command, options);
                command.optional("--from FILE", options.new_token_file,
                                 "Holds the new token; by default the server makes one");
              });
}

}  // namespace redpoll
