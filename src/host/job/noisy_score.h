// What a private job learns of its devices' scores: sums with noise, over some rounds in a row.
#pragma once

#include <array>
#include <cstdint>

#include "device/update/terms.h"

namespace redpoll {

struct ScoreWindow {
  int64_t first_round = 0;  // from 1
  int64_t rounds = 0;
  /// Of the numbers that device/update/bounded_score.h lists, in units of one update of full weight.
  std::array<double, kScoreNumbers> sums{};

  bool operator==(const ScoreWindow&) const = default;
};

struct NoisyScore {
  ScoreWindow window;
  double deviation = 0;  // of the noise on each of its sums
  ScoreTerms terms;
};

}  // namespace redpoll
