// How far each canary stands out in what a job has released.
//
// Let the rows of Y be the releases, and p have a 1 for each that a canary is in. Its score is the cosine of
// its direction with Yᵀ(YYᵀ)⁻¹p, times the root of the width. With one release, that is the statistic of
// Andrew et al. (2023). With many, it is the matched filter for noise that is correlated from round to round.
// The correlation is measured in the releases, so a mechanism with another one than it claims is found out.
//
// A direction that has had no effect on Y is independent of that vector, whatever the training did. So its
// score is standard normal.
#pragma once

#include <functional>

#include "base/result.h"
#include "host/simulator/audit/directions.h"

namespace redpoll {

/// Folded updates, each at any scale.
using Releases = std::vector<std::vector<float>>;
/// The indices of the releases that a canary is in. One that it is in twice is listed twice.
using Appearances = std::vector<size_t>;

/// Takes out of a release what the attacker knows to be in it, which may be at another scale.
void remove_known(std::vector<float>& release, const std::vector<float>& known);

/// The score of each canary; 0 for one that is in no release. `cancelled` may be empty.
Result<std::vector<double>> canary_scores(const Releases& releases, std::span<const Appearances> canaries,
                                          const CanaryDirections& directions,
                                          const std::function<bool()>& cancelled = {});

}  // namespace redpoll
