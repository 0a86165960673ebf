// An update as the integers that are masked. They carry the device's weight, and are summed without any
// other.
//   narrow   the differences, and the vote on an adaptive norm
//   wide     unless the job is private: the float buffers; the integer buffers in two halves each; and the
//            counts, which are the weight, the examples with a loss, and their loss
#pragma once

#include <optional>

#include "base/random.h"
#include "device/update/accumulator.h"
#include "device/update/terms.h"

namespace redpoll {

/// Of the narrow numbers, unless they are in steps.
FixedPoint ring_grid(const UploadTerms& terms);

/// Of `MaskingTerms::narrow` and `wide`.
std::pair<int64_t, int64_t> ring_sizes(const UploadTerms& terms, const UpdateLayout& layout);

/// Under the job's one scale, a number is at most so many steps from 0.
int64_t most_steps(Compression compression);

/// The Euclidean norm that so many numbers of at most `norm` steps in all keep to, once they are rounded.
double rounded_norm(double norm, size_t count);

/// Why a masked update's changes are too large or too small for the ring, with the job key that decides it.
std::optional<UpdateFault> find_range_fault(const Update& update, const UploadTerms& terms,
                                            const UpdateLayout& layout);

/// Moves the differences, the values and any counters that are masked into `update.ring`. The update must be
/// clipped, and have no fault.
void to_ring(Update& update, const UploadTerms& terms, RandomKey key);

/// What the wide numbers of a sum of rings stand for.
struct WideTotals {
  std::vector<double> values;
  std::vector<int64_t> counters;  // their rounded means, if they are masked
  int64_t weight = 0;
  int64_t examples = 0;  // that have a loss
  double loss = 0;       // times those
};

/// From the unmasked sum of so many rings. Nothing if no honest updates give it.
std::optional<WideTotals> wide_totals_of(std::span<const int64_t> ring, int64_t updates,
                                         const UploadTerms& terms, const UpdateLayout& layout);

}  // namespace redpoll
