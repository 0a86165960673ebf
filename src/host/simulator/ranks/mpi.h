// The few calls of MPI that a simulation needs. The library is loaded only under a launcher, so one binary
// serves MPICH and its relatives, Open MPI, and machines with neither.
#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll {

/// Only the thread that started it may use it. A failure of the network ends every rank.
class Mpi {
 public:
  /// Null unless a launcher has started this process as one of several.
  static Result<std::unique_ptr<Mpi>> start();

  /// Waits for the other ranks.
  virtual ~Mpi() = default;

  virtual int rank() const = 0;
  virtual int count() const = 0;
  /// Gives each rank the pieces of all, one after the other. `sizes` says how long each is.
  virtual Bytes gather(ByteView mine, const std::vector<int>& sizes) = 0;
  /// Replaces each number with its sum over the ranks, which wraps around.
  virtual void add(std::span<int64_t> numbers) = 0;
};

}  // namespace redpoll
