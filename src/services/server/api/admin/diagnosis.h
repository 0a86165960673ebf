// Why a job is not advancing, and what would help.
#pragma once

#include <string>

#include "services/server/core/jobs.h"

namespace redpoll::admin {

struct Diagnosis {
  std::string reason;  // for programs; docs/serve.md lists them
  std::string sentence;
};

Diagnosis diagnose(ServedJob& job, const Jobs& jobs, Time now);

}  // namespace redpoll::admin
