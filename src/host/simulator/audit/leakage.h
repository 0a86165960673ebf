// From the canaries' scores to epsilon.
//
// Under a Gaussian mechanism, a canary's score is normal with variance 1, and its mean is at most the
// sensitivity over the noise. The directions are almost orthogonal, so n canaries measure that ratio to
// within 1 / √n. Its epsilon is that of a Gaussian mechanism with the measured ratio.
#pragma once

#include <optional>

#include "host/simulator/audit/attack.h"

namespace redpoll {

/// The chance that all of an audit's lower bounds hold together.
constexpr double kAuditConfidence = 0.9999;

/// What one attack has measured.
struct Evidence {
  double signal = 0;  // the sensitivity over the noise
  double error = 0;   // its standard error
  // Under Poisson sampling the signal is that of one participation, and these say how many there were.
  int64_t rounds = 1;
  double rate = 1;
  double least_rate = 1;  // its lower bound
};

/// From the canaries that took part.
Evidence mean_evidence(std::span<const double> scores, std::span<const Appearances> canaries);
/// From scores on all the `rounds` of a job with Poisson sampling. They were made with knowledge of each
/// canary's rounds, which the claim takes to be secret. So they measure only the noise of one participation,
/// and the accountant adds what sampling at the measured rate gains.
Evidence sampled_evidence(std::span<const double> scores, std::span<const Appearances> canaries,
                          int64_t rounds);

struct Leakage {
  double epsilon = 0;  // the estimate
  double lower_bound = 0;
};

Leakage leakage_of(const Evidence& evidence, double delta);

/// How many times as strong the signal would have had to be, for the lower bound to exceed the claim. Absent
/// if it does so already, or if that is more than 10.
std::optional<double> margin_of(const Evidence& evidence, double delta, double claim);

}  // namespace redpoll
