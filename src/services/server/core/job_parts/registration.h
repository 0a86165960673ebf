// A job's row in the table of jobs: who it is, how it is defined, and what lets a device enrol in it.
#pragma once

#include "services/server/store/job_store.h"

namespace redpoll {

/// As `Registration::differences_from`, for a job that is stored so.
std::vector<std::string> differences_from(JobDefinition stored, const Steering& steering,
                                          const JobDefinition& given);

/// A change here amends the job's summary, so that other replicas `reload` it.
class Registration {
 public:
  /// `adopt` must follow, once the store has been read. A job whose definition is damaged has only its name.
  Registration(Database& database, JobStore& store, const JobRow& row);

  const JobRecord& record() const { return record_; }
  const JobDefinition& definition() const { return definition_; }
  /// Its address stays the same when the definition changes.
  const Job& job() const { return definition_.job; }
  const Steering& steering() const { return steering_; }
  /// The job with the changes that still wait for the open round's end.
  const Job& latest() const { return steering_.pending ? *steering_.pending : job(); }
  /// The job as it was when this task, which must be open, was given out.
  const Job& job_of_task(int64_t id) const;
  /// Rises in this process whenever the job's keys or its steering have changed.
  int64_t revision() const { return revision_; }
  /// As `definition_differences`. A key may have any value that it has had in this job, so a file need not
  /// follow each change.
  std::vector<std::string> differences_from(const JobDefinition& given) const;

  void steer(const Transaction& transaction, Job job, Steering steering);
  void set_token_hash(const Transaction& transaction, std::string hash);
  void set_signatures(const Transaction& transaction, std::string lines);
  /// Adopts the token, the keys of access_keys.h, and the addresses of the unmasker and the base, of a job
  /// that is otherwise the same. Changed settings stay.
  Status renew_access(const Transaction& transaction, const JobDefinition& given);
  /// Reads the row again: to undo a change that was not stored, or to adopt another replica's.
  void reload();
  /// Notes any damage of the row in the store.
  void adopt(JobRow row);

 private:
  Database& database_;
  JobStore& store_;
  JobRecord record_;
  JobDefinition definition_;
  Steering steering_;
  int64_t revision_ = 0;
};

}  // namespace redpoll
