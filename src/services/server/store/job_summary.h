// The numbers of a job that change with nearly every transaction, kept as one row of JSON.
#pragma once

#include <optional>
#include <string>

#include "host/coordinator/store.h"

namespace redpoll {

/// How much is in one partial sum, and how to read it, by group.
struct PartialSum {
  std::vector<int64_t> updates;
  std::vector<int64_t> weights;
  std::vector<std::string> keys;  // secret; as `write_sum` gave them
};

/// Its row is rewritten with each change to the job, and is how replicas learn of each other's changes.
struct JobSummary {
  JobState state;
  std::vector<PartialSum> partial_sums;  // of the open round
  int64_t enrolled = 0;
  int64_t bytes_up = 0;
  int64_t bytes_down = 0;
  std::optional<int64_t> last_scored;
  std::optional<int64_t> best;
  int64_t amendments = 0;    // changes to the job's access, its notes or a known device
  int64_t scorer = 0;        // the replica that scores versions,
  int64_t scorer_until = 0;  // until this time
  // Release 0.1.0 stored none of these.
  int64_t guests = 0;  // devices that take part without a credential
  std::optional<int64_t> most_accurate;
  std::optional<int64_t> package_crc32;
  std::optional<int64_t> moments_crc32;
  std::optional<int64_t> noise_crc32;  // of a BLT's buffers, if there are any
  std::optional<int64_t> served_at;    // the latest time when a server was known to be up
  std::optional<int64_t> sealed_at;    // when the open round was sealed for a strategy,
  std::string sealed_noise_seed;       // and the secret of its noise, in hexadecimal
};

std::string encode_summary(JobSummary summary);
/// A number that the text lacks keeps its default, so a later release can add some.
Result<JobSummary> decode_summary(std::string_view json);

}  // namespace redpoll
