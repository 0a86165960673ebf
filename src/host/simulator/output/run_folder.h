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

enum class FolderUse : uint8_t { kFresh, kOverwrite, kResume };

/// Refuses what is not a folder, and for a fresh run one that is not empty. Changes nothing.
Status check_run_folder(const std::string& path, FolderUse use);

/// A folder that no other run may claim while this object lives.
class RunFolder {
 public:
  /// Makes the folder if need be. What is in it stays until something is written.
  static Result<RunFolder> claim(const std::string& path, FolderUse use);

  RunFolder(RunFolder&& other) noexcept;
  RunFolder& operator=(RunFolder&&) = delete;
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
  RunFolder(std::string path, int descriptor, bool made)
      : path_(std::move(path)), descriptor_(descriptor), made_(made) {}

  std::string file(const char* name) const;

  std::string path_;
  int descriptor_;
  bool made_;
};

}  // namespace redpoll
