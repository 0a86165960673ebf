// In a state folder, a large job has a database of its own. SQLite lets one transaction write at a time, so
// in a shared file each of its commits would hold up the other jobs.
#pragma once

#include "services/server/store/bases.h"
#include "services/server/store/catalogue_rows.h"

namespace redpoll {

/// A job's file counts from when `set_job_apart` is stored in the folder's main database.
class JobFiles {
 public:
  /// `folder` is the server's.
  explicit JobFiles(const std::string& folder)
      : folder_(folder + "/jobs"), bases_(Bases::folder_in(folder)) {}

  /// Whether a job's work may take more than some tens of milliseconds at a time. The package counts with its
  /// base.
  static bool is_large(int64_t bytes_of_weights, int64_t bytes_of_package);

  /// An empty one. It is taken for a leftover until `confirm`.
  Result<std::unique_ptr<Database>> create(const std::string& job_id) const;
  void confirm(const std::string& job_id) const;
  Result<std::unique_ptr<Database>> open(const std::string& job_id, Access access = Access::kResume) const;
  void remove(const std::string& job_id) const;

  /// At a server's start. It removes what a kill has left of files that never counted, and moves the large
  /// jobs that an earlier release or `state copy` has left in `main`. One that cannot be moved stays there.
  void put_in_order(Database& main) const;

 private:
  std::string folder_of(const std::string& job_id) const;
  Status move_out(Database& main, int64_t job, const std::string& job_id) const;

  std::string folder_;
  std::string bases_;
};

}  // namespace redpoll
