// Which versions of a job devices are given to predict with. docs/publishing.md has the rules.
#pragma once

#include "services/server/store/job_store.h"

namespace redpoll {

struct Publication {
  /// A version that only a share of devices get.
  struct Candidate {
    int64_t version = 0;
    double share = 0;
  };

  std::vector<int64_t> for_all;  // the last is in force; withdrawing it brings back the one before
  std::optional<Candidate> candidate;
  std::vector<int64_t> ever;  // each version that was published, all of which are kept

  std::optional<int64_t> version() const;
  /// Whether the device is in the candidate's share. One that is, is also in any larger share of that job.
  bool has_candidate_for(std::string_view job_id, std::string_view device) const;
  /// A share of 1 is all devices, and one of 0 withdraws the version.
  void publish(int64_t published, double share);
  /// As the status has it.
  Tree view() const;
};

/// Until its operator publishes something, a job that has finished offers its final version. An error means
/// that the record is damaged.
Result<Publication> publication_of(const JobStore& store);
/// For a finished job that is about to be reopened. If it offers its final version unasked, it goes on
/// offering that until it finishes again.
void keep_final_version(const Transaction& transaction, JobStore& store);
/// Whether that changed the stored one.
bool store_publication(const Transaction& transaction, JobStore& store, const Publication& publication);

}  // namespace redpoll
