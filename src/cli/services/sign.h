// Signing a job or one of its versions, on the owner's machine.
#pragma once

#include "cli/services/job.h"
#include "cli/services/owner_key.h"
#include "services/server/own_job.h"

namespace redpoll {

struct SignOptions {
  std::vector<std::string> keys;  // files
  double days = kDefaultSignatureDays;
  std::string spent;  // JSON, from a server that counts earlier jobs
  std::string out;    // by default the job's `devices.signature`
};

/// Writes the signatures of the job as a server would offer it.
Result<Report> sign_job(OwnJob own, const SignOptions& options);

struct SignedVersion {
  int64_t version = 0;
  std::string signatures;
  std::string account;  // a sentence on what was signed
};

/// Fetches the version that the options name, of the job with this id, and signs it with their keys.
Result<SignedVersion> sign_version(AdminClient& client, const std::string& id, const JobOptions& options);

}  // namespace redpoll
