// A simulation's rounds as TensorBoard's events, in RUN/tensorboard.
#pragma once

#include <chrono>
#include <span>
#include <string>

#include "host/simulator/output/history.h"

namespace redpoll {

/// Each process writes one new file with the whole history, and empties the earlier ones. So no step is there
/// twice after a resumption, and none is left from a run that was overwritten.
class RunEvents {
 public:
  /// Writes nothing if `run_folder` is empty.
  explicit RunEvents(std::string run_folder) : run_folder_(std::move(run_folder)) {}

  /// Writes the rounds that are new, but at most once a second. It leaves the folder as it is until a round
  /// has closed, and tries again after a failure.
  void follow(std::span<const RoundMetrics> rounds);
  /// Writes them now.
  Status flush(std::span<const RoundMetrics> rounds);

 private:
  Status start_file(Time now);

  std::string run_folder_;
  std::string path_;
  size_t written_ = 0;  // rounds in that file
  std::chrono::steady_clock::time_point next_write_;
};

}  // namespace redpoll
