// The processes of one simulation. Each plans the same timeline, and computes its share of the updates.
#pragma once

#include <memory>

#include "device/update/accumulator.h"
#include "host/simulator/ranks/mpi.h"
#include "host/simulator/ranks/parcel.h"

namespace redpoll {

/// Every rank makes the same calls in the same order. One that fails between two calls gives its error to
/// `agree`, which meets whichever call the others make next. From then on every call gives that error at
/// once.
class Ranks {
 public:
  /// One process alone.
  Ranks() = default;
  /// The processes that an MPI launcher has started; or this one alone, without a launcher.
  static Result<Ranks> join();

  size_t rank() const { return mpi_ ? static_cast<size_t>(mpi_->rank()) : 0; }
  size_t count() const { return mpi_ ? static_cast<size_t>(mpi_->count()) : 1; }
  bool is_first() const { return rank() == 0; }

  /// Every rank's parcel, or the error of the lowest that has one.
  Result<std::vector<Parcel>> exchange(Result<Parcel> mine);
  /// Every rank's value, in the order of the ranks.
  template <class T>
  Result<std::vector<T>> all_of(T mine) {
    Parcel parcel;
    parcel.transfer(mine);
    std::vector<T> all;
    for (Parcel& theirs : RP_TRY(exchange(std::move(parcel)))) all.push_back(theirs.take<T>());
    return all;
  }
  /// The first rank's value, on every rank.
  template <class T>
  Result<T> from_first(T mine) {
    if (!mpi_) return mine;
    return RP_TRY(all_of(is_first() ? std::move(mine) : T()))[0];
  }
  /// The error of the lowest rank that has one.
  Status agree(const Status& mine);
  /// Makes it the sum of every rank's.
  Status add(UpdateSum& sum);

  /// The processors that this rank may run on, less the shares of other ranks that may run on the same.
  Result<int> own_processors();

 private:
  std::vector<Bytes> gather(ByteView mine);

  std::unique_ptr<Mpi> mpi_;
  std::optional<Error> failure_;
};

}  // namespace redpoll
