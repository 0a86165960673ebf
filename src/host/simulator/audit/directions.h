// The random direction in which each canary pushes the model.
//
// A direction is a sign for each number of an update. To bound the audit's memory, a large update is folded:
// number i is multiplied by a fixed random sign, and added to place i mod width. A canary draws a sign for
// each place, and unfolds those. Its product with an update is then that of its signs with the folded update.
#pragma once

#include <span>
#include <vector>

#include "base/random.h"

namespace redpoll {

class CanaryDirections {
 public:
  /// For updates of so many numbers.
  CanaryDirections(size_t numbers, RandomKey key);

  /// How many places a folded update has.
  size_t width() const { return width_; }
  /// The canary's 1 or -1 for each place.
  std::vector<float> signs_of(int64_t canary) const;
  /// The canary's direction, as an update's differences with this norm.
  std::vector<float> unfolded(int64_t canary, double norm) const;
  /// Any numbers after those of an update are left out.
  std::vector<float> folded(std::span<const double> numbers) const;

 private:
  size_t width_;
  RandomKey key_;
  std::vector<float> folding_signs_;
};

}  // namespace redpoll
