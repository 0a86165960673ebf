// The open round's sum, as the partial sums of the replicas that have added to it. Each keeps its own in
// memory, so a batch of uploads costs one write and no read.
#pragma once

#include <set>

#include "services/server/store/blobs.h"
#include "services/server/store/damage.h"
#include "services/server/store/job_summary.h"

namespace redpoll {

/// A job's summary lists the partial sums. It may be used only under the database's lock.
class PartialSums {
 public:
  PartialSums(Database& database, int64_t job, Damage& damage)
      : database_(database), job_(job), damage_(damage) {}

  /// Forgets what is in memory. With a null layout it must not be used.
  void start(const UpdateLayout* layout, size_t groups);
  void add(JobSummary& summary, const Changes::Addition& addition);
  /// The sum over all replicas, by group. It is valid until the next call of any method.
  /// If it `may_let_go`, it adds the other sums to its own, and not to a copy of that.
  std::span<const UpdateSum> total(const JobSummary& summary, bool may_let_go);
  /// Frees the sums in memory. If some additions were not written and the round does not end after all, the
  /// next `write` fails its transaction, so that they are sent again.
  void let_go();
  /// Whether the sum in memory has them, which can double its size.
  bool has_further_digits() const;
  /// Writes what was added since the last call.
  void write(const Transaction& transaction, JobSummary& summary);
  /// Reads the stored sums for their checksums alone. It needs no layout.
  void check(const JobSummary& summary) const;
  /// Call it when the round has ended.
  void forget();

 private:
  bool owns_current_sum(const JobSummary& summary) const;
  void adopt_sum(JobSummary& summary);
  void read(const JobSummary& summary, size_t index, size_t group, UpdateSum& sum) const;
  void add_stored(const JobSummary& summary, size_t index, size_t group, UpdateSum& sum) const;
  void read_numbers(const JobSummary& summary, size_t index, size_t group, UpdateSum* sum) const;
  BlobKey first_blob(const JobSummary& summary, size_t index, size_t group) const;

  Database& database_;
  int64_t job_;
  Damage& damage_;
  const UpdateLayout* layout_ = nullptr;
  size_t groups_ = 1;

  std::vector<UpdateSum> own_;
  std::optional<size_t> own_index_;  // of `own_` in the summary's list,
  int64_t version_ = 0;              // in this round
  std::set<size_t> unwritten_groups_;
  std::vector<UpdateSum> total_;
  bool has_lost_additions_ = false;
};

}  // namespace redpoll
