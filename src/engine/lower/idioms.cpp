#include "engine/lower/idioms.h"

namespace redpoll::lower {

Value keep_or_drop(const Call& call, Value reduced, const Axes& axes) {
  if (call.flag("keepdim", false) || reduced.rank() == 0) return reduced;
  Shape shape = reduced.shape();
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) shape.erase(shape.begin() + *axis);
  return reshape(reduced, shape);
}

Value convert(Value x, std::optional<DType> dtype) {
  if (!dtype) return x;
  const bool was_truth = x.dtype() == kBool;
  x = cast(x, computed_as(*dtype));
  if (x.dtype() != kInt || *dtype == kInt || was_truth) return x;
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

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Value along_axis(Value vector, int64_t axis, int64_t rank) {
  const int64_t place = wrap_axis(axis, rank);
  Shape shape(static_cast<size_t>(rank), 1);
  shape[place] = vector.count();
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

}  // namespace redpoll::lower
