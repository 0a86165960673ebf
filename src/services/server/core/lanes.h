// A server's jobs, spread over lanes so that none waits for another. A lane is a job loop with its own thread
// and its own handle on a database.
//
// On PostgreSQL each job has a lane, with a lock of its own, and the main lane has no job. In a state folder
// a large job has a lane and a file of its own, and the small ones share the main lane and its commits.
//
// The catalogue is the list of jobs, which the main lane's database holds. One thread changes it. That thread
// may wait for any lane, and no lane ever waits for it or for another lane.
#pragma once

#include "services/server/core/inheritance.h"
#include "services/server/core/job_loop.h"
#include "services/server/store/job_files.h"
#include "services/sql/postgres/postgres.h"

namespace redpoll {

/// A job in the catalogue.
struct ListedJob {
  JobRecord record;                  // these two as they were when the job was first read
  Result<JobDefinition> definition;  // or why it is damaged
  std::shared_ptr<JobLoop> lane;
};

class Lanes {
 public:
  using Listed = std::shared_ptr<const ListedJob>;
  using Visit = std::function<Status(ServedJob&, Jobs&, Time now)>;
  using VisitAlone = std::function<Status(ServedJob&, Jobs&, Time now, const std::vector<DeletedJob>&)>;

  struct Setup {
    std::string folder;
    postgres::Handles handles;  // empty for a state folder
    unmasker::Link::Access unmasker;
    /// Removes a deleted job's files, of those that are no state. It may be called again for the same job.
    std::function<void(const JobRecord&, bool token_too)> remove_files;
  };

  /// Opens every stored job. Until `start`, the caller's thread stands in for the catalogue's.
  static Result<std::unique_ptr<Lanes>> open(std::unique_ptr<Database> main, Setup setup);
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;
  ~Lanes() { stop(); }

  /// `observers` makes those of one lane.
  void start(std::function<std::vector<JobLoop::Observer>()> observers);
  void stop();

  // For any thread.

  bool is_shared() const { return setup_.handles != nullptr; }
  const std::shared_ptr<JobLoop>& main() const { return main_; }
  /// By id, or else the latest job of that name; null if there is none.
  Listed find(std::string_view id_or_name) const;
  /// Oldest first.
  std::vector<Listed> jobs() const;
  /// The main lane comes first.
  std::vector<std::shared_ptr<JobLoop>> all() const;
  bool has_only_main() const { return own_lanes_ == 0; }
  /// Runs `work` on the catalogue's thread, after what was posted before.
  void post(std::function<void()> work) { thread_.post(std::move(work)); }
  /// Runs `work` once the jobs that other replicas have added or deleted by now are known, or that has
  /// failed.
  void when_up_to_date(std::function<void()> work);
  /// Whether any lane cannot store just now.
  bool has_storage_trouble() const;
  /// For an operator, whose change to the catalogue has failed.
  http::Response refusal_for(const Error& error) const;
  /// Makes the status of each job that has not ended say so. It allocates nothing.
  void ran_out_of_memory() const;

  // For the catalogue's thread.

  /// Reads the catalogue again, which another replica may have changed, and opens and closes lanes to suit.
  Status refresh();
  /// Runs `work` on the job, in a transaction of its own. Not found, if the job has been deleted.
  static Status visit(const ListedJob& listed, const Visit& work);
  /// Stores a new job, whose base must be stored already. `token_hash` is asked only for a job that is then
  /// stored. It gives null, and stores nothing, if the catalogue has
  /// changed since `refresh`.
  Result<Listed> add(const JobPackage& package, const std::function<Result<std::string>()>& token_hash,
                     const Inheritance& inherited);
  /// The same as `visit`, for work that may reopen the job. No replica can add a job meanwhile, and the
  /// catalogue is up to date.
  Status visit_while_none_is_added(const std::string& id, const VisitAlone& work);
  /// Deletes a job if `consent`, which runs under its lock, gives what is to stay of it.
  Status erase(const ListedJob& listed, const std::function<Result<DeletedJob>(ServedJob&)>& consent);
  Result<std::vector<DeletedJob>> deleted_jobs();

  /// Deletes the rows that deleted jobs have left, a few at a time, and gives their room back. Any thread but
  /// a lane's may call it.
  void reclaim_space();

 private:
  Lanes(std::unique_ptr<Database> main, Setup setup);

  std::shared_ptr<JobLoop> new_lane(std::unique_ptr<Database> database, JobLoop::Kind kind) const;
  Result<std::shared_ptr<JobLoop>> lane_for(const JobRecord& record, bool is_apart);
  Status list(JobRow row, bool is_apart);
  void unlist(const ListedJob& listed);
  void clean_up_after(const JobRow& job);
  Status store_apart(const JobRecord& record, const JobPackage& package, const Inheritance& inherited);
  void follow_catalogue();

  const Setup setup_;
  const JobFiles files_{setup_.folder};
  const std::shared_ptr<JobLoop> main_;

  mutable std::mutex mutex_;  // for the next three
  std::map<int64_t, Listed> by_key_;
  std::map<std::string, Listed, std::less<>> by_id_;
  std::map<std::string, Listed, std::less<>> latest_by_name_;
  std::atomic<size_t> own_lanes_ = 0;
  std::atomic<bool> will_refresh_ = false;

  // Only the catalogue's thread uses these.
  std::optional<CatalogueRevision> revision_;
  int64_t last_listed_ = 0;                                    // of the keys
  std::function<std::vector<JobLoop::Observer>()> observers_;  // empty until `start`

  BackgroundWorker thread_;
};

/// For a route: `work` gives the response, on the catalogue's thread.
Answer on_catalogue(Lanes& lanes, std::function<Result<http::Response>()> work);

}  // namespace redpoll
