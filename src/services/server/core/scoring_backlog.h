// How far background evaluation has got with a job.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "services/server/core/served_job.h"

namespace redpoll {

/// The note that holds an `EvaluationFailure` as JSON.
constexpr std::string_view kEvaluationFailureNote = "evaluation_failure";

struct EvaluationFailure {
  int64_t version = 0;
  std::string message;
};

/// The latest version that could not be scored, unless a later one was.
std::optional<EvaluationFailure> evaluation_failure(ServedJob& job);

/// The versions that are still to be scored, in order. A cancelled job has none.
std::vector<int64_t> pending_scores(ServedJob& job);

}  // namespace redpoll
