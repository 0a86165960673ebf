// A simulation's output folder: the model, the metrics, the report and the checkpoint.
#pragma once

#include <memory>
#include <string>

#include "base/bytes.h"
#include "base/result.h"
#include "base/tree.h"
#include "host/simulator/simulate.h"

namespace redpoll {

/// The content of summary.json.
Tree summary_of(const Simulation& simulation);

/// Refuses what is not a folder; and one that is not empty, unless the run may replace what is in it. Changes
/// nothing.
Status check_run_folder(const std::string& path, bool may_replace);

/// A folder that no other run may claim while this object lives.
class RunFolder {
 public:
  /// Makes the folder if need be. What is in it stays until something is written.
  static Result<std::unique_ptr<RunFolder>> claim(const std::string& path, bool may_replace);

  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;
  /// Removes a folder that `claim` made, if it is still empty.
  ~RunFolder();

  /// Empty if the run was stopped before its first checkpoint.
  Result<Bytes> read_checkpoint() const;
  Status write_checkpoint(ByteView content) const;

  /// The best round's model. Write it before each checkpoint: a run that is killed between the two finds the
  /// same best round again.
  Result<Model> read_best_model() const;
  Status write_best_model(const Model& model) const;

  /// Replaces an earlier run's files, and touches no others. Each appears whole, and summary.json last.
  Status write(const Simulation& simulation) const;

 private:
  explicit RunFolder(std::string path) : path_(std::move(path)) {}

  std::string file(const char* name) const;

  std::string path_;
  int descriptor_ = -1;  // holds the lock
  bool made_ = false;
};

}  // namespace redpoll
