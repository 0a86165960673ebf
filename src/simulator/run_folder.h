// What a simulation leaves behind.
#pragma once

#include <memory>
#include <string>

#include "base/result.h"
#include "base/tree.h"
#include "simulator/simulate.h"

namespace redpoll {

/// The content of summary.json.
Tree summary_of(const Simulation& simulation);
/// A line of metrics.jsonl.
Tree record_of(const RoundMetrics& metrics);

/// Refuses what is not a folder, and one that is not empty unless `overwrite`. Changes nothing.
Status check_run_folder(const std::string& path, bool overwrite);

/// A folder that no other run may claim while this object lives.
class RunFolder {
 public:
  /// Makes the folder if need be. What is in it stays until `write`.
  static Result<RunFolder> claim(const std::string& path, bool overwrite);

  RunFolder(RunFolder&& other) noexcept;
  RunFolder& operator=(RunFolder&&) = delete;
  /// Removes a folder that `claim` made, if it is still empty.
  ~RunFolder();

  /// Replaces an earlier run's files, and touches no others. Each appears whole, and summary.json last.
  Status write(const Simulation& simulation) const;

 private:
  RunFolder(std::string path, int descriptor, bool made)
      : path_(std::move(path)), descriptor_(descriptor), made_(made) {}

  std::string path_;
  int descriptor_;
  bool made_;
};

}  // namespace redpoll
