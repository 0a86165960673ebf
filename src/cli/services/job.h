// redpoll job: what its subcommands share, and running one of them for the Python package.
#pragma once

#include "cli/arguments.h"
#include "cli/services/admin_client.h"

namespace redpoll {

/// The arguments of all the subcommands.
struct JobOptions {
  HttpClient::Options http{.server = "http://127.0.0.1:4321"};
  std::string token_file;  // of the admin token
  std::string token;       // in its place; only a program can give it

  std::string job;  // a name or an id; for submit, a file
  std::vector<std::string> overrides;
  bool wait = false;
  std::string out;
  std::string version = "latest";
  double share = 1;
  int64_t batch_size = 0;  // 0 for the default
  bool trained = false;
  bool adapter = false;
  std::string device;
  bool is_user = false;
  std::string new_token_file;
  std::string signature;               // a file
  std::vector<std::string> sign_keys;  // files
  std::optional<double> days;
  std::string checked;  // a model's file

  Result<AdminClient> client() const { return AdminClient::create(http, token_file, token); }
};

/// What `redpoll ARGUMENTS --json` would print, for arguments that begin with "job". They are read into a
/// copy of `defaults`.
Result<Tree> run_job_command(std::span<const std::string> arguments, const JobOptions& defaults);

/// What follows /v1/admin/jobs.
Result<std::string> path_of_job(const std::string& job);
/// The status, once the versions that exist now are scored.
Result<Tree> wait_for_scores(AdminClient& client, const std::string& job);

// From job_orders.cpp.
Result<Report> job_pause(const JobOptions& options);
Result<Report> job_resume(const JobOptions& options);
Result<Report> job_cancel(const JobOptions& options);
Result<Report> job_set(const JobOptions& options);
Result<Report> job_rollback(const JobOptions& options);
Result<Report> job_publish(const JobOptions& options);
Result<Report> job_delete(const JobOptions& options);

}  // namespace redpoll
