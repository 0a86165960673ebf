// Fitting a BLT (see device/update/blt.h) to a job's rounds and its limits on participation.
#pragma once

#include "device/update/blt.h"

namespace redpoll {

/// The one for a block of so many rounds that leaves the least noise in their running sum at a given epsilon.
/// It has the fewest buffers that come within 1% of what four reach.
///
/// Stored jobs and their signatures rest on getting the same result again, on any machine and in any later
/// release. So the search uses only arithmetic that IEEE 754 defines exactly, and a better one needs a new
/// job format.
Blt fit_blt(int64_t rounds, Participation limits);

/// The root mean square, over so many rounds, of the noise in their running sum, in standard deviations of z.
double prefix_noise(const Blt& blt, int64_t rounds);

}  // namespace redpoll
