// redpoll job: managing the jobs of a running server.
#pragma once

#include "cli/commands.h"

namespace redpoll {

struct JobOptions {
  std::string server = "http://127.0.0.1:4321";
  std::string token_file;  // of the admin token
  std::string ca_file;
  bool allow_plain_http = false;

  std::string job;  // a name or an id; for submit, a file
  std::vector<std::string> overrides;
  bool wait = false;
  std::string out;
  std::string version = "latest";
  int64_t batch_size = 0;  // 0 for the default
  std::string device;
  std::string new_token_file;
};

Result<Report> job_submit(const JobOptions& options);
Result<Report> job_list(const JobOptions& options);
Result<Report> job_status(const JobOptions& options);
Result<Report> job_pause(const JobOptions& options);
Result<Report> job_resume(const JobOptions& options);
Result<Report> job_cancel(const JobOptions& options);
Result<Report> job_download(const JobOptions& options);
Result<Report> job_revoke(const JobOptions& options);
Result<Report> job_reinstate(const JobOptions& options);
Result<Report> job_token(const JobOptions& options);

}  // namespace redpoll
