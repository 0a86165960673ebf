// Why a job is not advancing, and what would help.
#pragma once

#include <optional>
#include <string>

#include "server/served_job.h"

namespace redpoll::admin {

struct Diagnosis {
  std::string reason;  // for programs; docs/serve.md lists them
  std::string sentence;
};

Diagnosis diagnose(ServedJob& job, const std::optional<Error>& storage_trouble, Time now);

}  // namespace redpoll::admin
