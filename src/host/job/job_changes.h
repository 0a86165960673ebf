// Changing the keys of a job that is being served. docs/steering.md lists those that can change.
#pragma once

#include <functional>

#include "host/job/job.h"

namespace redpoll {

/// The keys of this job that can change and have an effect, each with its value.
Tree::Table settings_of(const Job& job);

/// The job with these "KEY=VALUE" applied, checked by all the rules among its keys. "KEY=" gives a key its
/// default again. A key that cannot change is refused with what to do instead.
Result<Job> change_job(const Job& job, const std::vector<std::string>& assignments);

struct KeyChange {
  std::string key;
  Tree from;
  Tree to;
};

/// The settings that differ, with those whose defaults follow from others.
std::vector<KeyChange> changes_between(const Job& before, const Job& after);

/// Whether a change of this key of the job enters a round's arithmetic, and so waits for the round's end.
bool shapes_round(const Job& job, const std::string& key);

/// `job`, with those of the keys that can change which are `chosen` as `other` has them.
Result<Job> with_settings_of(Job job, Job other, const std::function<bool(const std::string&)>& chosen);

/// Whether the key's default follows from the size of a round at a job's start, and then stays.
bool keeps_first_default(const Job& job, const std::string& key);

}  // namespace redpoll
