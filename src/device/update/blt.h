// The buffered linear Toeplitz mechanism, or BLT (McMahan, Xu and Zhang, 2024), and its sensitivity.
//
// With the rounds' sums as the rows of x, it releases x + C⁻¹z, where z is independent Gaussian noise. That
// reveals what Cx + z does. C is lower triangular, with 1 on its diagonal and, i places below it,
//
//   c[i] = Σ scales[j] · decays[j]^(i − 1),   summed over the buffers j.
#pragma once

#include <cstdint>
#include <vector>

#include "base/result.h"

namespace redpoll {

/// The limits on each device's participation.
struct Participation {
  int64_t max_rounds = 1;  // that it may be in
  int64_t separation = 1;  // the least distance between two of them

  bool operator==(const Participation&) const = default;
};

/// The most rounds that one device can be in, of `rounds` consecutive ones.
int64_t max_participations_in(int64_t rounds, Participation limits);

constexpr int64_t kMaxPrivateRounds = 1'000'000;
constexpr size_t kMaxBltBuffers = 4;
/// Decays and scales are whole multiples of 2^-kBltBits, so that every party has the very same ones.
constexpr int kBltBits = 40;
constexpr int64_t kBltOne = int64_t{1} << kBltBits;

struct Blt {
  std::vector<int64_t> decays;  // one for each buffer; with none, the rounds' noise is independent
  std::vector<int64_t> scales;
  int64_t block = 0;  // rounds, after which the noise starts afresh; 0 where the mechanism is another

  bool is_on() const { return block > 0; }
  bool operator==(const Blt&) const = default;
};

/// Of 1, ratio, ratio² and so on.
struct GeometricSeries {
  double sum = 0;
  double sum_of_sums = 0;  // of the first term, the first two, and so on
  double next_term = 1;
};
GeometricSeries geometric_series(double ratio, int64_t terms);

/// Refuses all but those with Σ scale / decay ≤ 1. Then c falls and stays positive, which the sensitivities
/// below rest on, and a round's noise is at most twice the largest z.
Status check_blt(const Blt& blt);

/// The most that one device adds to the squared norm of the first `rounds` rows of Cx, in clip norms. It is
/// exact within a block (Kalinin and Lampert, 2024), and an upper bound beyond.
double squared_sensitivity(const Blt& blt, int64_t rounds, Participation limits);

/// The same for what a device's earlier participations still add to the next `rounds` rows.
double squared_carry_over(const Blt& blt, int64_t rounds, Participation limits);

}  // namespace redpoll
