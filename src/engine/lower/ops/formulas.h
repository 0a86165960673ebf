// Helpers and small formulas that operators of several topics share.
#pragma once

#include <limits>

#include "engine/lower/table.h"

namespace redpoll::lower {

/// The values of a loss's `reduction` argument, "none" and "mean"; any other is "sum".
constexpr int64_t kNoReduction = 0;
constexpr int64_t kMean = 1;

/// A reduction's result without the axes that it reduced, unless the call says `keepdim`.
Value keep_or_drop(const Call& call, Value reduced, const Axes& axes);

/// `x` converted as by `Tensor.to`: to a narrow integer type it wraps around.
Value convert(Value x, std::optional<DType> dtype);

/// The sizes of `x` from axis `first` up to `end`, or to its last.
Shape sizes(Value x, int64_t first, std::optional<int64_t> end = {});
Shape joined(Shape front, const Shape& next, const Shape& last = {});

/// As `torch.flatten`: the axes from `first` up to `end` become one.
Value merge_axes(Value x, int64_t first, int64_t end);
/// As `torch.unflatten`: one axis becomes several, of these sizes.
Value split_axis(Value x, int64_t axis, const Shape& parts);
/// Repeats the whole axis, or `each` of its elements, by a broadcast.
Value repeat_axis(Value x, int64_t axis, int64_t times, bool each);

/// A vector shaped to broadcast along `axis` of a tensor of `rank`.
Value along_axis(Value vector, int64_t axis, int64_t rank);

/// Applies a primitive that works along the last axis to another one. A scalar counts as one element.
Value along(Value x, int64_t axis, const Primitive& primitive);

/// `amounts` holds a pair for each axis from the last, as in `torch.nn.functional.pad`.
Value pad_with_constant(Value x, const Shape& amounts, double filler);

/// Refuses a rate that is no probability.
void require_dropout_rate(double rate);
/// Dropout with a given mask: zeroes what is not `kept`, and scales the rest by 1 / (1 - rate) to keep the
/// mean.
Value keep_only(Value x, Value kept, double rate);
/// The same with each element dropped at random.
Value drop_out(const Call& call, Value x, double rate);

/// As Python's `%`: the result has the sign of the divisor.
Value remainder(Value a, Value b);

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// Define an operator of `self`, and one of `self` and `other`.
void define_unary(Table& table, std::string_view names, Value (*formula)(Value));
void define_binary(Table& table, std::string_view names, Value (*formula)(Value, Value));

/// A list of at least one tensor, with no None in it.
Values tensor_list(const Call& call, std::string_view name);
/// Refuses an operator because the shape of its result is not known when a step is compiled.
[[noreturn]] void refuse_dynamic_shape(std::string_view what);

inline Value at_least_vector(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }
inline Value flattened(Value x) { return reshape(x, {x.count()}); }
/// Merges the last two axes.
inline Value flatten_planes(Value x) { return merge_axes(x, x.rank() - 2, x.rank()); }
/// One size may be -1, and is then whatever the others leave.
Value reshape_inferring(Value x, Shape shape);
/// The position of each element along `axis`, shaped to broadcast against `x`.
Value positions(Value x, int64_t axis);
Value flip(Value x, int64_t axis);
/// Wraps negative indices around, as Python does.
inline Value wrap_index(Value index, int64_t size) { return where(index < 0, index + size, index); }
/// Scatters into `x`. `indices` broadcast on all axes but that of the scatter, and `values` to their shape.
Value scatter(Value x, const Scatter& how, Value indices, Value values);

inline Value is_nan(Value x) { return not_equal(x, x); }
inline Value is_infinite(Value x) { return equal(abs(x), kInfinity); }
inline Value is_finite(Value x) { return abs(x) < kInfinity; }
/// An order-reversing map that cannot overflow, so that a minimum can be found as a maximum. It is its own
/// inverse.
Value mirrored(Value x);
Value floor_divide(Value a, Value b);
/// A straight-through estimator: `value`, with the gradient that `stand_in` would have.
Value with_gradient_of(Value stand_in, Value value);
Value log_add_exp(Value a, Value b);
/// A root whose gradient at 0 is 0, as that of a norm is.
Value flat_root(Value x, double degree = 2);

/// Reductions. The reduced axes stay, with size 1.
Value largest(Value x, const Axes& axes);
inline Value smallest(Value x, const Axes& axes) { return mirrored(largest(mirrored(x), axes)); }
Value any_of(Value x, const Axes& axes);
inline Value all_of(Value x, const Axes& axes) { return logical_not(any_of(logical_not(x), axes)); }
Value log_sum_exp(Value x, const Axes& axes);
Value vector_norm(Value x, double order, const Axes& axes);

}  // namespace redpoll::lower
