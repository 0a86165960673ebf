// An update as the integers that are masked. They carry the device's weight, and are summed without any
// other.
//   narrow   the differences, and the vote on an adaptive norm
//   wide     unless the job is private: the float buffers, the integer buffers in two halves each, the
//   weight,
//            the examples with a loss, their loss
#pragma once

#include <optional>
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

/// The rounded mean of an integer buffer's number, from the sums of its two halves and of the weights.
/// Nothing if no honest updates give those.
std::optional<int64_t> mean_counter(int64_t high, int64_t low, int64_t weight);

/// Moves the differences, the values and any counters that are masked into `update.ring`. The update must be
/// clipped, and have no fault.
void to_ring(Update& update, const UploadTerms& terms, RandomKey key);

}  // namespace redpoll
