#include "engine/graph/primitives/reductions.h"

#include <algorithm>
#include <array>

#include "engine/graph/ops.h"

namespace redpoll::graph {
namespace {

std::string_view name_of(Reduction kind) {
  constexpr std::array<std::string_view, 3> kNames = {"sum", "product", "maximum"};
  return kNames[static_cast<size_t>(kind)];
}

Value scan(Reduction kind, Value x, bool reverse) { return x.graph().add_one(Scan{kind, reverse}, {x}); }

// The product of the other elements, without dividing by a zero among them.
Value product_of_others(Value x, const Axes& axes) {
  const Value is_zero = cast(equal(x, 0), kFloat);
  const Value nonzero = x + is_zero;
  const Value other_zeros = sum(is_zero, axes) - is_zero;
  return where(other_zeros > 0, 0, reduce(Reduction::kProduct, nonzero, axes) / nonzero);
}

// Before the first zero the derivative is y / x; at it, the product with that zero left out; after it, none.
Value running_product_gradient(const Backward& pass, bool reverse) {
  const Value x = pass.inputs[0];
  const Value is_zero = equal(x, 0);
  const Value zeros_so_far = scan(Reduction::kSum, cast(is_zero, kFloat), reverse);
  const Value is_first_zero = logical_and(is_zero, equal(zeros_so_far, 1));
  const Value without_it = scan(Reduction::kProduct, where(is_first_zero, 1, x), reverse);
  const auto later_sum = [&](Value y) { return scan(Reduction::kSum, pass.gradient * y, !reverse); };
  return where(is_first_zero, later_sum(without_it), where(zeros_so_far > 0, 0, later_sum(pass.output) / x));
}

}  // namespace

Types Reduce::infer(const Types& inputs) const {
  require(std::adjacent_find(axes.begin(), axes.end(), std::greater_equal()) == axes.end(), "axes ", axes,
          " repeat or are out of order");
  require(inputs[0].dtype != kBool || kind != Reduction::kSum, "cannot sum ", inputs[0]);
  Type type = inputs[0];
  for (const int64_t axis : axes) {
    type = resized(type, axis, 1);
    require(kind != Reduction::kMaximum || inputs[0].shape[axis] > 0, "an empty axis has no maximum");
  }
  return {type};
}

Values Reduce::gradient(const Backward& pass) const {
  const Value x = pass.inputs[0];
  if (kind == Reduction::kSum) return {broadcast_to(pass.gradient, x.shape())};
  if (kind == Reduction::kProduct) return {pass.gradient * product_of_others(x, axes)};
  const Value is_maximum = cast(equal(x, pass.output), kFloat);
  return {pass.gradient / sum(is_maximum, axes) * is_maximum};  // as PyTorch: ties share
}

std::string Reduce::attributes() const { return text(name_of(kind), " over ", axes); }

Types Scan::infer(const Types& inputs) const {
  require(inputs[0].rank() > 0 && inputs[0].dtype != kBool && kind != Reduction::kMaximum,
          "cannot take a running ", name_of(kind), " of ", inputs[0]);
  return inputs;
}

Values Scan::gradient(const Backward& pass) const {
  if (kind == Reduction::kProduct) return {running_product_gradient(pass, reverse)};
  return {scan(kind, pass.gradient, !reverse)};
}

std::string Scan::attributes() const { return text(name_of(kind), reverse ? " reversed" : ""); }

Types ArgMax::infer(const Types& inputs) const {
  require(inputs[0].rank() > 0 && inputs[0].shape.back() > 0, inputs[0],
          " has no maximum along its last axis");
  return {resized({kInt, inputs[0].shape}, inputs[0].rank() - 1, 1)};
}

Types ArgSort::infer(const Types& inputs) const {
  require(inputs[0].rank() > 0, "cannot sort a scalar");
  return {{kInt, inputs[0].shape}};
}

}  // namespace redpoll::graph
