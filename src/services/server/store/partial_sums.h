// The open round's sum, as the partial sums of the replicas that have added to it. Each keeps its own in
// memory, so a batch of uploads costs one write and no read.
#pragma once

#include <set>

#include "services/server/store/blobs.h"
#include "services/server/store/damage.h"
#include "services/server/store/job_summary.h"

namespace redpoll {

/// A job's summary lists the partial sums. Only the holder of the database's turn may use this.
class PartialSums {
 public:
  PartialSums(Database& database, int64_t job, Damage& damage)
      : database_(database), job_(job), damage_(damage) {}

  /// Forgets what is in memory. With a null layout it must not be used.
  void start(const UpdateLayout* layout, size_t groups);
  void add(JobSummary& summary, const Changes::Addition& addition);
  /// Of all replicas, by group; it holds until the next call of anything here.
  std::span<const UpdateSum> total(const JobSummary& summary) const;
  /// What was added since the last call.
  void write(JobSummary& summary);
  /// Reads the stored sums for their checksums alone. It needs no layout.
  void check(const JobSummary& summary) const;
  /// When the round has ended.
  void forget();

 private:
  bool owns_one(const JobSummary& summary) const;
  void take_one(JobSummary& summary);
  void read(const JobSummary& summary, size_t place, size_t group, UpdateSum& sum) const;
  void read_numbers(const JobSummary& summary, size_t place, size_t group, UpdateSum* sum) const;
  BlobKey first_blob(const JobSummary& summary, size_t place, size_t group) const;

  Database& database_;
  int64_t job_;
  Damage& damage_;
  const UpdateLayout* layout_ = nullptr;
  size_t groups_ = 1;

  std::vector<UpdateSum> own_;
  std::optional<size_t> place_;  // of that in the summary's list,
  int64_t version_ = 0;          // in this round
  std::set<size_t> unwritten_groups_;
  mutable std::vector<UpdateSum> total_;
};

}  // namespace redpoll
