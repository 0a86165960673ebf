// The tensors that stay on each device that has had an update accepted: its private layers, and what its
// algorithm keeps. They are in memory as far as a budget allows, and the rest are in a `StateFile`.
#pragma once

#include <functional>

#include "base/tensor.h"
#include "host/simulator/devices/state_file.h"

namespace redpoll {

class Ranks;

/// Nothing is ever evicted: rounds draw their devices at random, so no device is a better one to have in
/// memory than another. Any threads may call `of` and `hold` at once, while nothing else is called.
class OwnTensors {
 public:
  /// One device's tensors, encoded: in memory, in the file, or in both. It must not outlive the store.
  struct Held {
    std::shared_ptr<const Bytes> bytes;
    StateFile::Record record;
  };
  using ByDevice = std::map<int64_t, Held>;  // by the device's index

  /// What a checkpoint says of them.
  struct Index {
    int64_t file = 0;  // its number; 0 if no device has any
    std::vector<int64_t> devices;
    std::vector<StateFile::Place> places;  // one for each of the devices
  };

  /// `budget` is in bytes. `folder` is the run's, which the caller has claimed; or else empty.
  OwnTensors(int64_t budget, std::string folder);

  const ByDevice& all() const { return kept_; }
  /// Null if the device has none yet.
  Result<std::shared_ptr<const NamedTensors>> of(int64_t device) const;

  /// Stores tensors, within the same budget, that are no device's until they are given to `keep`. So a round
  /// that fails changes nothing.
  Result<Held> hold(const NamedTensors& tensors);
  void keep(ByDevice next);
  void forget(int64_t device) { kept_.erase(device); }

  /// Adds to each rank's `some` what the other ranks have in theirs, a few megabytes at a time.
  Status spread(Ranks& ranks, ByDevice& some);

  /// Writes what the file lacks, and then has the checkpoint written. The records that a checkpoint names are
  /// not overwritten until the next one has replaced it.
  Status save(const std::function<Status(const Index&)>& write_checkpoint);
  /// The first rank reads and checks all records, and gives them to the others.
  Status restore(const Index& index, Ranks& ranks);

 private:
  Result<Held> hold_encoded(Bytes bytes, StateFile::Record record = nullptr);
  Result<std::shared_ptr<const Bytes>> encoded(const Held& held) const;
  Result<StateFile::Record> write(ByteView bytes);
  Result<ByDevice> read_saved(const Index& index);

  int64_t budget_;
  std::string folder_;
  std::atomic<int64_t> in_memory_ = 0;  // bytes
  std::mutex making_file_;
  std::unique_ptr<StateFile> file_;  // null until it is needed
  ByDevice kept_;
  std::vector<StateFile::Record> saved_;  // that the latest checkpoint names
};

}  // namespace redpoll
