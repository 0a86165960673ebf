// Work that follows the jobs from behind, and never holds one up.
#pragma once

#include <string>

#include "services/server/core/job_loop.h"

namespace redpoll {

/// Scores each due version on its job's evaluation data, in order, on `WorkQueue::kEvaluation`.
JobLoop::Observer background_evaluation();

/// Has each sealed round's masks released, on `WorkQueue::kUnmasker`, and closes the round with them.
JobLoop::Observer unmasking();

/// Runs a strategy's `aggregate` on each sealed round, on `WorkQueue::kStrategy`, and closes the round.
JobLoop::Observer strategy_steps();

/// Keeps a folder of TensorBoard events for each job inside `folder`, such as STATE/tensorboard.
JobLoop::Observer tensorboard_writer(const std::string& folder);
/// A job's folder in there.
std::string tensorboard_run(const std::string& folder, const JobRecord& record);

/// An observer that keeps one `Follower(record, arguments...)` for each job, and calls its `follow`. A
/// follower is shared, so that work in the background can keep it alive.
template <class Follower, class... Arguments>
JobLoop::Observer follow_each_job(const Arguments&... arguments) {
  using Followers = std::map<std::string, std::shared_ptr<Follower>>;
  return [arguments..., followers = Followers()](JobLoop& loop, Jobs& jobs, Time now) mutable {
    if (followers.size() > jobs.all().size())
      std::erase_if(followers, [&](const auto& entry) { return jobs.find(entry.first) == nullptr; });
    for (const std::unique_ptr<ServedJob>& job : jobs.all()) {
      std::shared_ptr<Follower>& follower = followers[job->record().id];
      if (!follower) follower = std::make_shared<Follower>(job->record(), arguments...);
      follower->follow(loop, jobs, *job, now);
    }
  };
}

}  // namespace redpoll
