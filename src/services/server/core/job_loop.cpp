#include "services/server/core/job_loop.h"

#include "services/common/log.h"

namespace redpoll {
namespace {

using Clock = std::chrono::steady_clock;
using namespace std::chrono_literals;

constexpr auto kMaintainEvery = 250ms;
constexpr auto kDoze = 2000ms;  // more, for a job that has ended
constexpr auto kCountsEvery = 5s;
constexpr auto kSharedCountsEvery = 1s;  // the dashboard may be reading another replica
// Group commit. A commit costs about as much as a few uploads, so while requests come together, commits are
// spaced out to let a batch build up.
constexpr auto kCommitSpacing = 10ms;
constexpr auto kSharedCommitSpacing = 100ms;
constexpr size_t kFullBatch = 48;  // requests, with which a replica waits no longer
// Requests that come at random often miss each other, so the spacing holds for so long after any that met.
constexpr auto kKeepSpacingFor = 500ms;
// However long the queue, a reply waits no longer than this for others' work.
constexpr auto kMaxHold = 100ms;

constexpr auto kRetryBackgroundAfter = 1s;

JobLoop::Work take_first(std::deque<JobLoop::Work>& queue) {
  JobLoop::Work work = std::move(queue.front());
  queue.pop_front();
  return work;
}

http::Response unavailable(const JobLoop::Work& work, const std::string& cause) {
  if (work.unavailable) return work.unavailable();
  return http::refusal_for({ErrorKind::kIo, cause + "; try again"});
}

}  // namespace

http::Respond surely(http::Respond respond) {
  const std::shared_ptr<http::Respond> pending(
      new http::Respond(std::move(respond)), [](http::Respond* left) {
        const std::unique_ptr<http::Respond> owned(left);
        try {
          if (*left) (*left)(http::refusal_for({ErrorKind::kIo, "the request was dropped; try again"}));
        } catch (const std::bad_alloc&) {
          log_event(LogLevel::kError, "out_of_memory");
        }
      });
  return [pending](http::Response response) { std::exchange(*pending, nullptr)(std::move(response)); };
}

Answer Answer::at_once(http::Response response) {
  Answer answer(std::move(response));
  answer.waits = false;
  return answer;
}

Answer Answer::later(WorkQueue queue, std::function<Answer()> work) {
  Answer answer;
  answer.queue = queue;
  answer.slow_work = std::move(work);
  return answer;
}

Answer Answer::back(std::function<Answer(Jobs&, Time)> work) {
  Answer answer;
  answer.loop_work = std::move(work);
  return answer;
}

Answer Answer::elsewhere(std::function<void(http::Respond)> work) {
  Answer answer;
  answer.other_work = std::move(work);
  return answer;
}

JobLoop::JobLoop(std::unique_ptr<Jobs> jobs, Kind kind)
    : is_replica_(jobs->is_shared()), kind_(kind), jobs_(std::move(jobs)) {
  while (workers_.size() < static_cast<size_t>(WorkQueue::kCount)) workers_.emplace_back(kind == Kind::kMain);
}

void JobLoop::start(std::vector<Observer> observers) {
  const std::lock_guard jobs_lock(jobs_mutex_);
  jobs_->resume();
  observers_ = std::move(observers);
  {
    const std::lock_guard lock(mutex_);
    trouble_ = jobs_->storage_trouble();
  }
  thread_ = std::thread([this] { serve(); });
}

// A mutex is not fair: whoever has just let it go would take it again before the other has woken. Whoever
// waits holds the turnstile, and so is next.
std::unique_lock<std::mutex> JobLoop::take_turn() {
  const std::lock_guard turn(turnstile_);
  return std::unique_lock(jobs_mutex_);
}

Status JobLoop::borrow(const std::function<Status(Jobs&, Time)>& work) {
  const std::unique_lock jobs_lock = take_turn();
  if (jobs_->has_changes() || jobs_->is_doomed() || !held_.empty()) commit();
  Status status;
  jobs_->guarded([&] { jobs_->follow_others(true); });
  jobs_->guarded([&] { status = work(*jobs_, jobs_->now()); });
  const Status stored = commit_and_release(false);
  if (jobs_->has_changes()) wake();
  return stored.ok() ? status : stored;
}

void JobLoop::let_go(int64_t job) {
  const std::unique_lock jobs_lock = take_turn();
  jobs_->let_go(job);
}

void JobLoop::wake() {
  post({.run = [](Jobs&, Time) { return Answer::at_once({}); }});
}

void JobLoop::post(Work work) {
  {
    const std::lock_guard lock(mutex_);
    if (stopping_) return;
    queue_.push_back(std::move(work));
  }
  arrived_.notify_one();
}

void JobLoop::run_soon(Work work) {
  std::unique_lock jobs_lock(jobs_mutex_, std::defer_lock);
  if (work.on_stored_state || is_replica_ || kind_ != Kind::kMain || !asleep_ || !jobs_lock.try_lock() ||
      jobs_->is_doomed())
    return post(std::move(work));
  Answer answer = answer_to(work);
  const bool waits = answer.waits || jobs_->is_doomed();
  const bool must_wake = (waits || jobs_->has_changes()) && !std::exchange(will_commit_, true);
  if (waits) {
    hold(std::move(work), std::move(answer));
    jobs_lock.unlock();
  } else {
    jobs_lock.unlock();
    release(std::move(work), std::move(answer));
  }
  if (must_wake) wake();
}

void JobLoop::post_for_job(std::string job_id, std::function<void(ServedJob&, Time)> work,
                           const std::function<void()>& done) {
  const auto run = [job_id = std::move(job_id), work = std::move(work), done](Jobs& jobs, Time now) {
    if (ServedJob* job = jobs.find(job_id)) work(*job, now);
    done();
    return Answer();
  };
  const auto dropped = [done] {
    done();
    return http::Response();
  };
  post({.run = run, .unavailable = dropped});
}

void JobLoop::in_background(WorkQueue queue, std::function<void()> work) {
  run_with_retries(queue, jobs_->current_job(), std::move(work));
}

void JobLoop::run_with_retries(WorkQueue queue, int64_t job, std::function<void()> work) {
  workers_[static_cast<size_t>(queue)].post([this, queue, job, work = std::move(work)] {
    try {
      work();
    } catch (const std::bad_alloc&) {
      ran_out_of_memory(job);
      std::this_thread::sleep_for(kRetryBackgroundAfter);
      run_with_retries(queue, job, work);
    }
  });
}

std::optional<Error> JobLoop::storage_trouble() const {
  const std::lock_guard lock(mutex_);
  return trouble_;
}

void JobLoop::begin_to_stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  arrived_.notify_one();
}

void JobLoop::stop() {
  begin_to_stop();
  if (thread_.joinable()) thread_.join();
  for (BackgroundWorker& worker : workers_) worker.stop();
}

void JobLoop::serve() {
  Clock::time_point next_maintenance = Clock::now();
  const auto counts_every = is_replica_ ? kSharedCountsEvery : kCountsEvery;
  Clock::time_point next_counts = next_maintenance + counts_every;
  std::deque<Work> batch;
  std::unique_lock jobs_lock(jobs_mutex_);
  for (bool goes_on = true; goes_on;) {
    will_commit_ = jobs_->has_changes();
    const bool dozes = kind_ == Kind::kOfOneJob && jobs_->is_dormant();
    const Clock::time_point until = wake_time(next_maintenance + (dozes ? kDoze : 0ms));
    jobs_lock.unlock();
    goes_on = take(batch, until);
    jobs_lock = take_turn();
    must_follow_ = true;
    try {
      perform_or_gather(batch, !goes_on);
      const Clock::time_point now = Clock::now();
      if (now >= next_maintenance || !goes_on) {
        const bool counts_too = now >= next_counts || !goes_on;
        if (counts_too) next_counts = now + counts_every;
        next_maintenance = now + kMaintainEvery;
        if (!goes_on) jobs_->guarded([&] { jobs_->mark_shutdown(); });
        maintain(counts_too);
      } else if (is_replica_ || !jobs_->has_changes() || now >= next_commit_) {
        commit();
      }
    } catch (const std::bad_alloc&) {
      ran_out_of_memory(kNoJob);
    }
  }
  // What the observers wrote on hearing that the server stops.
  if (jobs_->has_changes()) commit();
}

Clock::time_point JobLoop::wake_time(Clock::time_point next_maintenance) const {
  // An observer may have taken a replica's lock after the last commit, and the others wait for that.
  if (will_commit_) return is_replica_ ? Clock::now() : next_commit_;
  return gathered_.empty() ? next_maintenance : gathers_until_;
}

// A replica lets a batch build up before it takes the lock, as the other replicas must wait while it holds
// it.
void JobLoop::perform_or_gather(std::deque<Work>& batch, bool is_last) {
  if (gathered_.empty()) gathers_until_ = next_commit_;
  while (!batch.empty()) {
    Work work = take_first(batch);
    if (is_replica_ && work.may_change) {
      gathered_.push_back(std::move(work));
    } else {
      perform(std::move(work));
    }
  }
  if (!is_last && gathered_.size() < kFullBatch && Clock::now() < gathers_until_) return;
  while (!gathered_.empty()) perform(take_first(gathered_));
}

bool JobLoop::take(std::deque<Work>& batch, Clock::time_point until) {
  std::unique_lock lock(mutex_);
  asleep_ = true;
  arrived_.wait_until(lock, until, [&] { return stopping_ || !queue_.empty(); });
  asleep_ = false;
  if (batch.empty()) batch.swap(queue_);
  return !stopping_;
}

void JobLoop::perform(Work work) {
  const bool on_stored_state = work.on_stored_state;
  if (on_stored_state || jobs_->is_doomed()) commit();
  Answer answer = answer_to(work);
  if (!answer.waits && !jobs_->is_doomed()) return release(std::move(work), std::move(answer));
  hold(std::move(work), std::move(answer));
  if (on_stored_state || jobs_->is_doomed() || Clock::now() >= held_since_ + kMaxHold) commit();
}

Answer JobLoop::answer_to(Work& work) {
  Answer answer;
  // A notification may come after the request that an operator sends next, to another replica.
  if (std::exchange(must_follow_, false) || work.on_stored_state)
    jobs_->guarded([&] { jobs_->follow_others(work.on_stored_state); });
  jobs_->guarded([&] { answer = work.run(*jobs_, jobs_->now()); });
  work.job = jobs_->current_job();
  // A request's body goes with its function, and need not wait for the disk.
  work.run = nullptr;
  return answer;
}

void JobLoop::hold(Work work, Answer answer) {
  if (held_.empty()) held_since_ = Clock::now();
  held_.push_back({std::move(work), std::move(answer)});
}

void JobLoop::maintain(bool counts_too) {
  jobs_->guarded([&] { jobs_->maintain(jobs_->now()); });
  commit(counts_too);
  observe();
  jobs_->tidy_memory();
}

// A failure has reached those who waited for it.
void JobLoop::commit(bool counts_too) { static_cast<void>(commit_and_release(counts_too)); }

Status JobLoop::commit_and_release(bool counts_too) {
  if (const int64_t job = starved_job_.exchange(kNoneStarved); job != kNoneStarved)
    jobs_->ran_out_of_memory(job);
  // Whatever goes wrong below, these must not go with a later transaction.
  std::vector<Held> waiting = std::exchange(held_, {});
  const bool has_changes = jobs_->has_changes();
  const Status outcome = jobs_->commit(counts_too);
  const bool stored = outcome.ok();
  if (has_changes || counts_too || !stored) {
    const std::lock_guard lock(mutex_);
    trouble_ = jobs_->storage_trouble();
    // A lone client would only be slowed by waiting.
    const auto spacing = is_replica_ ? kSharedCommitSpacing : kCommitSpacing;
    const Clock::time_point now = Clock::now();
    if (waiting.size() + queue_.size() > 1) keeps_spacing_until_ = now + kKeepSpacingFor;
    next_commit_ = now + (now < keeps_spacing_until_ ? spacing : 0ms);
  }
  // Observers go first, so that a reply which needs their work finds it in its work queue.
  if (stored && has_changes) observe();
  // Storage trouble names the server's files, which are not for devices to know.
  const auto cause = [&] {
    return jobs_->storage_trouble() ? "the server cannot store anything just now" : outcome.error().message;
  };
  for (Held& held : waiting) {
    Answer answer = stored ? std::move(held.answer) : Answer(unavailable(held.work, cause()));
    release(std::move(held.work), std::move(answer));
  }
  return outcome;
}

void JobLoop::observe() {
  for (const Observer& observer : observers_) jobs_->guarded([&] { observer(*this, *jobs_, jobs_->now()); });
}

// On the loop's thread, or a work queue's.
void JobLoop::release(Work work, Answer answer) {
  if (answer.loop_work) {
    work.run = std::move(answer.loop_work);
    post(std::move(work));
  } else if (answer.slow_work) {
    workers_[static_cast<size_t>(answer.queue)].post(
        [this, work = std::move(work), slow_work = std::move(answer.slow_work)] {
          try {
            release(work, slow_work());
          } catch (const std::bad_alloc&) {
            if (work.job != kNoJob) ran_out_of_memory(work.job);
            release(work, unavailable(work, out_of_memory().message));
          } catch (const std::exception& error) {
            release(work, http::refusal_for({ErrorKind::kIo, text("the server failed: ", error.what())}));
          }
        });
  } else if (answer.other_work) {
    answer.other_work(std::move(work.respond));
  } else if (work.respond) {
    work.respond(std::move(answer.response));
  }
}

}  // namespace redpoll
