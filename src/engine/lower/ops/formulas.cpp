#include "engine/lower/ops/formulas.h"

#include <algorithm>
#include <cmath>

namespace redpoll::lower {

Value keep_or_drop(const Call& call, Value reduced, const Axes& axes) {
  if (call.flag("keepdim", false) || reduced.rank() == 0) return reduced;
  Shape shape = reduced.shape();
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) shape.erase(shape.begin() + *axis);
  return reshape(reduced, shape);
}

Value convert(Value x, std::optional<DType> dtype) {
  if (!dtype) return x;
  const bool was_bool = x.dtype() == kBool;
  x = cast(x, computed_as(*dtype));
  if (x.dtype() != kInt || *dtype == kInt || was_bool) return x;
  const int64_t values = int64_t{1} << (8 * size_of(*dtype));
  const int64_t lowest = *dtype == DType::kUInt8 ? 0 : -values / 2;
  return map(Function::kBitAnd, {x - lowest, values - 1}) + lowest;
}

Shape sizes(Value x, int64_t first, std::optional<int64_t> end) {
  const int64_t last = end.value_or(x.rank());
  require(first >= 0 && first <= last && last <= x.rank(), "a tensor of shape ", x.shape(),
          " has too few dimensions");
  return {x.shape().begin() + first, x.shape().begin() + last};
}

Shape joined(Shape front, const Shape& next, const Shape& last) {
  for (const Shape* part : {&next, &last}) front.insert(front.end(), part->begin(), part->end());
  return front;
}

Value merge_axes(Value x, int64_t first, int64_t end) {
  return reshape(x, joined(sizes(x, 0, first), {element_count(sizes(x, first, end))}, sizes(x, end)));
}

Value split_axis(Value x, int64_t axis, const Shape& parts) {
  return reshape(x, joined(sizes(x, 0, axis), parts, sizes(x, axis + 1)));
}

Value repeat_axis(Value x, int64_t axis, int64_t times, bool each) {
  const int64_t copies = each ? axis + 1 : axis;
  const Value wide = unsqueeze(x, copies);
  const Value repeated = broadcast_to(wide, resized(wide.type(), copies, times).shape);
  return reshape(repeated, resized(x.type(), axis, x.size(axis) * times).shape);
}

Value along_axis(Value vector, int64_t axis, int64_t rank) {
  const int64_t index = wrap_axis(axis, rank);
  Shape shape(static_cast<size_t>(rank), 1);
  shape[index] = vector.count();
  return reshape(vector, shape);
}

Value along(Value x, int64_t axis, const Primitive& primitive) {
  if (x.rank() == 0) return reshape(along(reshape(x, {1}), 0, primitive), {});
  return move_axis(x.graph().add_one(primitive, {move_axis(x, axis, -1)}), -1, axis);
}

Value pad_with_constant(Value x, const Shape& amounts, double filler) {
  require(amounts.size() % 2 == 0, "the padding ", amounts, " must have two numbers for each axis");
  Value inside = splat(x.graph(), 1, {kBool, x.shape()});
  for (int64_t pair = 0; 2 * pair < std::ssize(amounts); ++pair) {
    for (Value* padded : {&x, &inside})
      *padded = pad(*padded, -1 - pair, amounts[2 * pair], amounts[2 * pair + 1]);
  }
  return filler == 0 ? x : where(inside, x, full_like(x, filler));
}

void require_dropout_rate(double rate) {
  require(rate >= 0 && rate <= 1, "the probability must be between 0 and 1, but is ", rate);
}

Value keep_only(Value x, Value kept, double rate) { return x * (kept * (rate < 1 ? 1 / (1 - rate) : 0.0)); }

Value drop_out(const Call& call, Value x, double rate) {
  require_dropout_rate(rate);
  return rate == 0 ? x : keep_only(x, call.uniform(x.shape()) >= rate, rate);
}

Value remainder(Value a, Value b) {
  const Value rest = map(Function::kFmod, {a, b});
  return where(logical_and(not_equal(rest, 0), not_equal(rest < 0, b < 0)), rest + b, rest);
}

void define_unary(Table& table, std::string_view names, Value (*formula)(Value)) {
  table.define(names, "self", [formula](const Call& c) { return formula(c.tensor("self")); });
}

void define_binary(Table& table, std::string_view names, Value (*formula)(Value, Value)) {
  table.define(names, "self, other",
               [formula](const Call& c) { return formula(c.tensor("self"), c.tensor("other")); });
}

Values tensor_list(const Call& call, std::string_view name) {
  Values list = call.tensors(name);
  require(!list.empty() && std::ranges::all_of(list, [](Value item) { return static_cast<bool>(item); }),
          "argument '", name, "' must be a list of tensors");
  return list;
}

void refuse_dynamic_shape(std::string_view what) {
  throw Refusal{unsupported(what, " is not supported, because the shape of its result depends on the data; ",
                            "keep every element and use torch.where or masked_fill instead")};
}

Value reshape_inferring(Value x, Shape shape) {
  const auto open = std::ranges::find(shape, -1);
  if (open != shape.end()) {
    *open = 1;
    const Result<int64_t> known = checked_element_count(shape);
    require(known.ok() && *known > 0, "cannot infer a size when reshaping ", x.shape());
    *open = x.count() / *known;
  }
  return reshape(x, shape);
}

Value positions(Value x, int64_t axis) { return along_axis(iota(x.graph(), x.size(axis)), axis, x.rank()); }

Value flip(Value x, int64_t axis) {
  return x.size(axis) < 2 ? x : gather(x, axis, (x.size(axis) - 1) - positions(x, axis));
}

Value scatter(Value x, const Scatter& how, Value indices, Value values) {
  if (how.add && x.dtype() == kBool) return cast(scatter(cast(x, kInt), how, indices, values), kBool);
  const Shape shape = resized(x.type(), how.axis, indices.size(how.axis)).shape;
  return x.graph().add_one(how,
                           {x, broadcast_to(indices, shape), broadcast_to(cast(values, x.dtype()), shape)});
}

Value mirrored(Value x) {
  if (x.dtype() == kBool) return logical_not(x);
  return x.dtype() == kInt ? -1 - x : -x;
}

// The quotient of what divides evenly, so that it agrees with the remainder even where `a / b` rounds up.
Value floor_divide(Value a, Value b) {
  const Value even = a - remainder(a, b);
  if (even.dtype() != kFloat) return map(Function::kDivide, {even, b});
  return detach(where(equal(b, 0), a / b, round(even / b)));
}

Value with_gradient_of(Value stand_in, Value value) {
  if (value.dtype() != kFloat) return value;
  return detach(value) + where(is_finite(stand_in), stand_in - detach(stand_in), 0);
}

Value log_add_exp(Value a, Value b) {
  const Value both_infinite = logical_and(is_infinite(a), equal(a, b));
  return maximum(a, b) + log1p(exp(-abs(where(both_infinite, 0.0, a - b))));
}

Value flat_root(Value x, double degree) {
  const Value is_flat = equal(x, degree > 0 ? 0 : kInfinity);
  const Value safe = where(is_flat, 1, x);
  return where(is_flat, 0, degree == 2 ? sqrt(safe) : power(safe, 1 / degree));
}

Value largest(Value x, const Axes& axes) { return reduce(Reduction::kMaximum, x, axes); }

Value any_of(Value x, const Axes& axes) { return sum(cast(cast(x, kBool), kFloat), axes) > 0; }

Value log_sum_exp(Value x, const Axes& axes) {
  if (x.count() == 0) return log(sum(x, axes));
  const Value top = detach(largest(x, axes));
  const Value shift = where(is_infinite(top), 0, top);
  return log(sum(exp(x - shift), axes)) + shift;
}

Value vector_norm(Value x, double order, const Axes& axes) {
  if (order == 2) return flat_root(sum(x * x, axes));
  if (order == 1 || x.count() == 0) return sum(abs(x), axes);
  if (order == 0) return sum(cast(not_equal(x, 0), kFloat), axes);
  if (std::isinf(order)) return order > 0 ? largest(abs(x), axes) : smallest(abs(x), axes);
  const Value is_zero = equal(x, 0);
  const Value powers = where(is_zero, order > 0 ? 0 : kInfinity, power(where(is_zero, 1, abs(x)), order));
  return flat_root(sum(powers, axes), order);
}

}  // namespace redpoll::lower
