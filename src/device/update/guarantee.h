// What a private job's noise is worth, as far as a device and an unmasker can work it out for themselves.
#pragma once

#include "device/update/terms.h"

namespace redpoll {

constexpr int64_t kMaxDeviation = int64_t{1} << 53;
constexpr int64_t kMaxTreeHeight = 32;
/// With the square of this more in its variance, a discrete Gaussian is a rounded continuous one to within
/// e^-490, and so as private (Peikert, 2010).
constexpr double kSpareDeviation = 5;

/// What a private job's server says of its guarantee with each task. docs/protocol.md has the wire's names.
struct Guarantee {
  double noise_multiplier = 0;
  double squared_sensitivity = 0;  // of the whole job, in clip norms
  Participation limits;
  int64_t tree_height = 0;
  Blt blt;
  int64_t rounds = 0;        // of the job
  int64_t round = 0;         // the open one, from 1
  int64_t dropped_from = 0;  // a rollback has dropped any update of this device since that round; 0 if none
};

/// The probability that a standard normal number is above `x`.
double normal_tail(double x);

/// The epsilon of the Gaussian mechanism (Balle and Wang, 2018), never too low. `mu` is its sensitivity
/// divided by its noise; when mechanisms compose, their squares of `mu` add up.
double gaussian_epsilon(double mu, double delta);

/// Refuses limits and mechanisms for which the functions below do not hold.
Status check_mechanism(const Blt& blt, int64_t tree_height, Participation limits);

/// What the rounding of a BLT's buffers can add to a sum's sensitivity, as a share of the noise's deviation.
double rounding_share(const Blt& blt, size_t numbers);

/// The noise multiplier of the unmasker's noise, for updates of this sensitivity.
double noise_multiplier_of(const MaskingTerms& terms, double sensitivity);

/// That of one Gaussian mechanism which reveals as much as the whole job does of one update. The terms must
/// be vouched.
double noise_for_one_turn(const MaskingTerms& terms);

/// Whether noise of this multiplier meets a demand for `least`, but for the rounding of its sensitivity.
inline bool is_enough_noise(double multiplier, double least) { return multiplier >= least * (1 - 1e-6); }

/// The square of `mu` that so many turns cost a device within the job's limits.
double cost_of(const Guarantee& guarantee, int64_t turns);

}  // namespace redpoll
