// Small formulas that operators of several topics are made of.
#pragma once

#include <limits>

#include "engine/lower/idioms.h"
#include "engine/lower/table.h"

namespace redpoll::lower {

constexpr double kEndless = std::numeric_limits<double>::infinity();

/// An operator of `self`, and one of `self` and `other`.
void define_unary(Table& table, std::string_view names, Value (*formula)(Value));
void define_binary(Table& table, std::string_view names, Value (*formula)(Value, Value));

/// A list of at least one tensor, with no None in it.
Values tensor_list(const Call& call, std::string_view name);
/// Refuses an operator because the shape of its result is not known when a step is compiled.
[[noreturn]] void lack_fixed_shape(std::string_view what);

inline Value at_least_vector(Value x) { return x.rank() == 0 ? reshape(x, {1}) : x; }
inline Value flattened(Value x) { return reshape(x, {x.count()}); }
/// One size may be -1, and is then whatever the others leave.
Value reshape_inferring(Value x, Shape shape);
/// The position of each element along `axis`, shaped to broadcast against `x`.
Value positions(Value x, int64_t axis);
Value flip(Value x, int64_t axis);
/// A position that may count from the end, counted from the front.
inline Value from_front(Value place, int64_t size) { return where(place < 0, place + size, place); }
/// `places` broadcast on all axes but that of the scatter, and `values` to their shape.
Value scatter(Value x, const Scatter& how, Value places, Value values);

inline Value is_nan(Value x) { return not_equal(x, x); }
inline Value is_infinite(Value x) { return equal(abs(x), kEndless); }
inline Value is_finite(Value x) { return abs(x) < kEndless; }
/// The same values in the opposite order of size, without overflow. It is its own inverse.
Value mirrored(Value x);
Value floor_divide(Value a, Value b);
/// `value`, with the gradient that `stand_in` would have.
Value with_gradient_of(Value stand_in, Value value);
Value log_add_exp(Value a, Value b);
/// A root whose gradient at 0 is 0, as that of a norm is.
Value flat_root(Value x, double degree = 2);

/// In these the axes stay, with size 1.
Value largest(Value x, const Axes& axes);
inline Value smallest(Value x, const Axes& axes) { return mirrored(largest(mirrored(x), axes)); }
Value any_of(Value x, const Axes& axes);
inline Value all_of(Value x, const Axes& axes) { return logical_not(any_of(logical_not(x), axes)); }
Value log_sum_exp(Value x, const Axes& axes);
Value vector_norm(Value x, double order, const Axes& axes);

}  // namespace redpoll::lower
