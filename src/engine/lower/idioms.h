// PyTorch's habits that many operators share.
#pragma once

#include "engine/lower/call.h"

namespace redpoll::lower {

/// The values of a loss's `reduction` argument; any other is the sum.
constexpr int64_t kEach = 0;
constexpr int64_t kMean = 1;

/// A reduction's result without the axes that it reduced, unless the call says `keepdim`.
Value keep_or_drop(const Call& call, Value reduced, const Axes& axes);

/// `x` converted as by `Tensor.to`: to a narrow integer type it wraps around.
Value convert(Value x, std::optional<DType> dtype);

/// The sizes of `x` from axis `first` up to `end`, or to its last.
Shape sizes(Value x, int64_t first, std::optional<int64_t> end = {});
Shape joined(Shape front, const Shape& back);

/// A vector shaped to broadcast along `axis` of a tensor of `rank`.
Value along_axis(Value vector, int64_t axis, int64_t rank);

/// Applies a primitive that works along the last axis to another one. A scalar counts as one element.
Value along(Value x, int64_t axis, const Primitive& primitive);

/// `amounts` holds a pair for each axis from the last, as in `torch.nn.functional.pad`.
Value pad_with_constant(Value x, const Shape& amounts, double filler);

/// Refuses a rate that is no probability.
void require_dropout_rate(double rate);
/// Zeroes what is not `kept`, which is a share `rate`, and scales the rest up to keep the mean.
Value keep_only(Value x, Value kept, double rate);
/// The same with each element dropped at random.
Value drop_out(const Call& call, Value x, double rate);

/// As Python's `%`: the result has the sign of the divisor.
Value remainder(Value a, Value b);

}  // namespace redpoll::lower
