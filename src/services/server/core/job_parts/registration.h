// A job's row in the table of jobs: who it is, how it is defined, and what lets a device enrol in it.
#pragma once

#include "services/server/store/job_store.h"

namespace redpoll {

/// A change here amends the job's summary, so that other replicas `reload` it.
class Registration {
 public:
  /// `adopt` must follow, once the store has been read. A job whose definition is damaged has only its name.
  Registration(Database& database, JobStore& store, const JobRow& row);

  const JobRecord& record() const { return record_; }
  const JobDefinition& definition() const { return definition_; }
  /// Its address stays the same when the definition changes.
  const Job& job() const { return definition_.job; }

  void set_token_hash(const Transaction& transaction, std::string hash);
  /// Adopts the token, the keys of access_keys.h, and the addresses of the unmasker and the base, of a job
  /// that is otherwise the same.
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
};

}  // namespace redpoll
