// The records that a device keeps for each job, so that one storage can serve several. Their number is
// bounded: those of the job that was used longest ago make room.
#pragma once

#include "device/runner/state/records.h"

namespace redpoll::sdk {

constexpr size_t kMaxStoredJobs = 32;

/// Kinds of record that are kept for each name of a job.
constexpr const char* kOutbox = "outbox";
constexpr const char* kLastTask = "last-task";
constexpr const char* kProposedPrivate = "private-next";
/// Kept for each id of a job, since a job that is submitted again starts afresh.
constexpr const char* kPrivate = "private";

/// The key of one job's record of that kind. `job` is its name or id, and may be any text.
std::string key_for_job(const char* kind, std::string_view job);

/// Notes that the job with this name is the latest to be used.
Status note_job(Records& records, const std::string& name);

/// Notes that this job's private tensors are the latest to be stored.
Status note_private_job(Records& records, const std::string& name, const std::string& id);

/// The id of the latest job with private tensors whose name or id is `wanted`, other than `except_id`. Empty
/// if there is none.
Result<std::string> find_private_job(Records& records, const std::string& wanted,
                                     const std::string& except_id);

/// Release 0.1.0 kept one record of each kind, under the kind's name. This gives them their job's keys.
/// `enrolled_in` names the job for those that do not say.
Status migrate_job_records(Records& records, const std::string& enrolled_in);

}  // namespace redpoll::sdk
