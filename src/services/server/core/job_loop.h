// The thread that owns a lane's jobs, with group commit: it runs work in batches, stores each batch in one
// transaction, and only then lets the replies go. So whatever is acknowledged is durable.
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "services/common/worker.h"
#include "services/http/message.h"
#include "services/server/core/jobs.h"

namespace redpoll {

/// The threads for slow work, which must stay off the loop's. Each does its pieces in order.
enum class WorkQueue : uint8_t {
  kEncoding,  // of model versions, for devices
  kAdmin,
  kEvaluation,
  kUnmasker,
  kStrategy,
  kCount,  // of those above
};

/// What work on the loop returns: a response, or the next step towards one.
struct Answer {
  Answer() = default;
  Answer(http::Response given) : response(std::move(given)) {}
  /// The refusal for an error, sent at once. So `RP_TRY` works in a function that returns an answer.
  Answer(const Error& error) : response(http::refusal_for(error)), waits(false) {}

  /// A response that promises nothing, and so need not wait for the disk: "try later", or a refusal.
  static Answer at_once(http::Response response);
  /// Once the transaction is stored, `work` runs on `queue` and gives the answer. It must not touch the jobs.
  static Answer later(WorkQueue queue, std::function<Answer()> work);
  /// For such work to return, to go on with the jobs on the loop's thread.
  static Answer back(std::function<Answer(Jobs&, Time now)> work);
  /// Once the transaction is stored, `work` takes the request over, and must see that it gets its response.
  static Answer elsewhere(std::function<void(http::Respond)> work);

  http::Response response;  // sent once the transaction is stored
  bool waits = true;
  WorkQueue queue = WorkQueue::kAdmin;
  std::function<Answer()> slow_work;
  std::function<Answer(Jobs&, Time)> loop_work;
  std::function<void(http::Respond)> other_work;
};

/// The same, but it gives a 503 by itself if it is dropped uncalled, as by a lane whose job was deleted.
http::Respond surely(http::Respond respond);

/// Any threads may call it.
class JobLoop {
 public:
  struct Work {
    std::function<Answer(Jobs&, Time now)> run;
    http::Respond respond;                        // may be empty
    std::function<http::Response()> unavailable;  // as in `Route`; may be empty
    bool on_stored_state = false;                 // what came before is stored first
    bool may_change = false;                      // a replica gathers such work before it takes the lock
    int64_t job = kNoJob;                         // set by the loop: the one that `run` worked on
  };

  /// Called on the loop's thread after a transaction with changes is stored, and a few times a second, so
  /// that background work can follow the jobs.
  using Observer = std::function<void(JobLoop&, Jobs&, Time now)>;

  enum class Kind : uint8_t { kMain, kOfOneJob };

  explicit JobLoop(std::unique_ptr<Jobs> jobs, Kind kind = Kind::kMain);
  JobLoop(const JobLoop&) = delete;
  JobLoop& operator=(const JobLoop&) = delete;
  ~JobLoop() { stop(); }

  /// Resumes the jobs, and starts its thread.
  void start(std::vector<Observer> observers);
  /// Runs `work` on the caller's thread, in a transaction of its own, also before `start`. It waits for the
  /// loop, so the caller must be none that a loop waits for.
  Status borrow(const std::function<Status(Jobs&, Time now)>& work);
  /// `Jobs::let_go`. It waits likewise.
  void let_go(int64_t job);

  /// Once it stops, the work is dropped.
  void post(Work work);
  /// For brief work, which costs less than waking a thread: if the loop is asleep, the work runs on the
  /// caller's thread, which may get the response before this returns. It never waits for a commit, a shared
  /// database or a large job.
  void run_soon(Work work);
  /// For background work to come back to a job. `done` follows on the loop's thread, also if the job is gone
  /// or a failed transaction has dropped `work`; after a failed commit it runs once more.
  void post_for_job(
      std::string job_id, std::function<void(ServedJob&, Time now)> work,
      const std::function<void()>& done = [] {});
  /// For observers. Work that runs out of memory is run again later.
  void in_background(WorkQueue queue, std::function<void()> work);
  /// Makes the job's status say so, or with `kNoJob` that of each job that has not ended. It allocates
  /// nothing.
  void ran_out_of_memory(int64_t job) { starved_job_ = job; }

  /// Long background work should ask this now and then.
  bool is_stopping() const { return stopping_; }
  /// Why the latest write failed, until one succeeds.
  std::optional<Error> storage_trouble() const;

  int64_t bytes_for_a_round() const { return jobs_->bytes_for_a_round(); }

  /// Stores what has been posted, drops background work that has not started, and waits for the rest.
  void stop();
  void begin_to_stop();

 private:
  struct Held {
    Work work;
    Answer answer;
  };

  void serve();
  void wake();
  std::chrono::steady_clock::time_point wake_time(
      std::chrono::steady_clock::time_point next_maintenance) const;
  bool take(std::deque<Work>& batch, std::chrono::steady_clock::time_point until);
  void perform_or_gather(std::deque<Work>& batch, bool is_last);
  void perform(Work work);
  Answer answer_to(Work& work);
  void hold(Work work, Answer answer);
  void run_with_retries(WorkQueue queue, int64_t job, std::function<void()> work);
  void maintain(bool counts_too);
  void commit(bool counts_too = false);
  Status commit_and_release(bool counts_too);
  void observe();
  void release(Work work, Answer answer);
  std::unique_lock<std::mutex> take_turn();

  const bool is_replica_;
  const Kind kind_;
  std::mutex turnstile_;
  std::mutex jobs_mutex_;  // whoever holds it may use the members down to the next mutex
  std::unique_ptr<Jobs> jobs_;
  std::vector<Observer> observers_;
  std::deque<Work> gathered_;
  std::chrono::steady_clock::time_point gathers_until_;
  std::vector<Held> held_;
  std::chrono::steady_clock::time_point held_since_;
  std::chrono::steady_clock::time_point next_commit_;
  std::chrono::steady_clock::time_point keeps_spacing_until_;
  bool must_follow_ = false;  // work has come since the other replicas' changes were read
  bool will_commit_ = false;  // the loop's thread wakes for that by itself

  mutable std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<Work> queue_;
  std::optional<Error> trouble_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> asleep_ = false;
  static constexpr int64_t kNoneStarved = -1;
  std::atomic<int64_t> starved_job_ = kNoneStarved;

  std::deque<BackgroundWorker> workers_;  // by `WorkQueue`
  std::thread thread_;
};

}  // namespace redpoll
