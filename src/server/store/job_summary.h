// The numbers of a job that change with nearly every transaction, kept as one row of JSON.
#pragma once

#include <optional>
#include <string>

#include "federation/store.h"

namespace redpoll {

struct JobSummary {
  JobState state;
  std::vector<int64_t> sum_weights;  // by group
  int64_t enrolled = 0;
  int64_t bytes_up = 0;
  int64_t bytes_down = 0;
  std::optional<int64_t> last_scored;
  std::optional<int64_t> best;
};

std::string encode_summary(JobSummary summary);
/// A number that the text lacks keeps its default, so a later release can add some.
Result<JobSummary> decode_summary(std::string_view json);

}  // namespace redpoll
