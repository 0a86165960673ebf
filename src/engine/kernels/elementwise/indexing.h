// Gather and scatter.
#pragma once

#include <optional>

#include "engine/kernels/operand.h"

namespace redpoll::kernels {

struct BadPlace {
  int64_t place = 0;
  int64_t bound = 0;
};

/// Pairs each of `values` with the element of `table` that its place picks along `axis`. Every call stops at
/// the first place that is out of range, and returns it.
class Indexing {
 public:
  Indexing(const Loops& loops, int64_t axis, const Layout& table, const Layout& places, const Layout& values);

  std::optional<BadPlace> gather(const void* table, const int64_t* places, void* values) const;
  /// Where places repeat and `add` is off, the last one wins.
  std::optional<BadPlace> scatter(const void* values, const int64_t* places, bool add, void* table) const;
  /// The same as adding `scale * values` to floats.
  std::optional<BadPlace> scatter_scaled(const float* values, const int64_t* places, float scale,
                                         float* table) const;

 private:
  template <class Visitor>
  std::optional<BadPlace> for_each_run(const int64_t* places, Visitor visit) const;

  const Loops* loops_;
  MapLoop add_;
  bool integer_;
  int64_t bound_;
  Index axis_stride_;
  LoopNest outer_;
  LoopNest::Loop inner_;
  Index run_ = 1;  // adjacent elements that share a place, such as the row of an embedding
};

}  // namespace redpoll::kernels
