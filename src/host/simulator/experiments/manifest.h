// sweep.json: which job a sweep's folder is of, and which run each folder within it holds.
#pragma once

#include <set>

#include "host/simulator/experiments/grid.h"

namespace redpoll {

/// What decides a run's results. Runs that are equal in both are the same run, however a grid came to them.
struct RunFingerprint {
  std::string settings;  // a hash of its keys
  std::string inputs;    // and one of its model and data
};

struct ListedRun {
  std::string name;  // of its folder
  RunFingerprint fingerprint;
};

class SweepManifest {
 public:
  /// That of an empty or missing folder is empty. Refuses a folder that has other files and no manifest.
  static Result<SweepManifest> read(const std::string& folder);

  /// Refuses a job that differs from the folder's in a key that has never been varied.
  Status admit(const Job& job, const std::vector<GridAxis>& axes);

  /// Gives the name of each run's folder: the one that it has, or else a safe form of the one that it asks
  /// for. Refuses runs that the folder has with another model or other data.
  Result<std::vector<std::string>> place(const std::vector<ListedRun>& runs);

  Status write() const;

  /// Of all grids that the folder has had, in the order in which they came.
  std::vector<std::string> run_names() const;

  static std::string path_in(const std::string& folder);

 private:
  Status take(const Tree& stored);
  Error of_another_job(const std::string& reason) const;

  std::string folder_;
  std::optional<std::map<std::string, std::string>> job_;  // its given keys; absent in a new folder
  std::set<std::string> varied_{"seed"};
  std::vector<ListedRun> runs_;
};

}  // namespace redpoll
