#include "engine/lower/ops/formulas.h"

#include <algorithm>
#include <cmath>

namespace redpoll::lower {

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

void lack_fixed_shape(std::string_view what) {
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

Value scatter(Value x, const Scatter& how, Value places, Value values) {
  if (how.add && x.dtype() == kBool) return cast(scatter(cast(x, kInt), how, places, values), kBool);
  const Shape shape = resized(x.type(), how.axis, places.size(how.axis)).shape;
  return x.graph().add_one(how,
                           {x, broadcast_to(places, shape), broadcast_to(cast(values, x.dtype()), shape)});
}

Value mirrored(Value x) {
  if (x.dtype() == kBool) return logical_not(x);
  return x.dtype() == kInt ? -1 - x : -x;
}

// The quotient of what divides evenly, so that it agrees with the remainder even where `a / b` rounds up.
Value floor_divide(Value a, Value b) {
  const Value even = a - remainder(a, b);
  if (even.dtype() != kFloat) return map(Function::kDivide, {even, b});
  return detach(where(equal(b, 0), a / b, map(Function::kRound, {even / b})));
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
  const Value is_flat = equal(x, degree > 0 ? 0 : kEndless);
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
  const Value powers = where(is_zero, order > 0 ? 0 : kEndless, power(where(is_zero, 1, abs(x)), order));
  return flat_root(sum(powers, axes), order);
}

}  // namespace redpoll::lower
