// Secure aggregation sums integers modulo a power of two: a ring. This turns an update into such integers,
// and their sum back. A device multiplies them by its own weight, since the server cannot. There are two
// parts:
//   narrow   modulo 2^ring_bits: the differences, the vote of adaptive clipping, and a private job's score
//   wide     modulo 2^64, unless the job is private: the float buffers; the integer buffers in two halves
//   each;
//            and three counts, which are the weight, the examples with a loss, and their loss
#pragma once

#include <optional>

#include "base/random.h"
#include "device/update/accumulator.h"
#include "device/update/terms.h"

namespace redpoll {

/// The fixed-point format of the narrow numbers, unless compression quantises them to `UploadTerms::step`.
FixedPoint ring_grid(const UploadTerms& terms);

/// What `MaskingTerms::narrow` and `wide` must be.
std::pair<int64_t, int64_t> ring_sizes(const UploadTerms& terms, const UpdateLayout& layout);

/// The largest quantised magnitude under masking, in steps of the scale that all devices share.
int64_t max_steps(Compression compression);

/// The bound on the norm of a vector of `count` numbers after stochastic rounding, if it was `norm` before.
double rounded_norm(double norm, size_t count);

/// The most that one private update of `count` numbers can move a sum, in the sum's units: the clip norm and
/// any score at the largest weight, and rounding.
double sensitivity_of(const UploadTerms& terms, size_t count);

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

/// Reads the unmasked sum of `updates` rings. Gives nothing if honest updates could not have that sum.
std::optional<WideTotals> wide_totals_of(std::span<const int64_t> ring, int64_t updates,
                                         const UploadTerms& terms, const UpdateLayout& layout);

}  // namespace redpoll
