// What a new job keeps of the earlier one that its `devices.enrolled_from` names. It is a copy, so the
// earlier job may then go on, or be deleted.
#pragma once

#include "services/server/core/served_job.h"

namespace redpoll {

/// A plain value, which may go to another thread.
struct Inheritance {
  std::string token_hash;             // empty if the earlier job has no enrolment token
  std::vector<DeviceRecord> devices;  // those that have enrolled, and the revoked devices and users

  /// The hash of the new job's enrolment token: its own, or else the inherited one. Empty if it has neither.
  std::string token_hash_for(const JobDefinition& definition) const;
};

/// Adds a page of the devices whose ids come after this one, and gives where the next page starts, unless
/// that was the last.
std::optional<std::string> read_inheritance(ServedJob& earlier, const std::string& after,
                                            Inheritance& inheritance);

/// Writes the devices into a job that this transaction has just added.
void write_inheritance(const Transaction& transaction, ServedJob& job, const Inheritance& inheritance);

}  // namespace redpoll
