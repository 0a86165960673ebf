// An update as the integers that are masked. They carry the device's weight, and are summed without any
// other.
//   narrow   the differences, and the vote on an adaptive norm
//   wide     unless the job is private: the float buffers, the weight, the examples with a loss, their loss
#pragma once

#include "base/random.h"
#include "update/terms.h"
#include "update/update.h"

namespace redpoll {

constexpr size_t kRingCounts = 3;
constexpr double kRingLossUnit = 0x1p-16;

/// Of `MaskingTerms::narrow` and `wide`.
std::pair<int64_t, int64_t> ring_sizes(const UploadTerms& terms, const UpdateLayout& layout);

/// Under the job's one scale, a number is at most so many steps from 0.
int64_t most_steps(Compression compression);

/// The Euclidean norm that so many numbers of at most `norm` steps in all keep to, once they are rounded.
double rounded_norm(double norm, size_t count);

/// Moves the differences and the values into `update.ring`. The update must be clipped, and have no fault.
void to_ring(Update& update, const UploadTerms& terms, RandomKey key);

}  // namespace redpoll
