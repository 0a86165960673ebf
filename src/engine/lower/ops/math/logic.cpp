// Comparisons, logic, bits and choice.
#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

bool are_booleans(Value a, Value b) { return a.dtype() == kBool && b.dtype() == kBool; }

Value logical_xor(Value a, Value b) { return not_equal(cast(a, kBool), cast(b, kBool)); }

Value bit_and(Value a, Value b) {
  return are_booleans(a, b) ? logical_and(a, b) : map(Function::kBitAnd, {a, b});
}
Value bit_xor(Value a, Value b) {
  return are_booleans(a, b) ? logical_xor(a, b) : map(Function::kBitXor, {a, b});
}
Value bit_or(Value a, Value b) {
  return are_booleans(a, b) ? logical_or(a, b) : bit_xor(a, b) + bit_and(a, b);
}

Value bit_not(Value x) {
  require(x.dtype() != kFloat, "floats have no bits to invert");
  return mirrored(x);
}

// As PyTorch: a negative count shifts every bit out.
Value shift_left(Value x, Value count) { return x * power(2, count); }

Value shift_right(Value x, Value count) {
  const Value shifts_all = logical_or(count < 0, 62 < count);
  return where(shifts_all, where(x < 0, -1, 0), floor_divide(x, power(2, where(shifts_all, 0, count))));
}

// Python's `a &= b` is an operator of its own.
void define_augmented(Table& table, std::string_view names, Value (*formula)(Value, Value)) {
  table.define_in_place(names, "self, other",
                        [formula](const Call& c) { return formula(c.tensor("self"), c.tensor("other")); });
}

Value is_close(const Call& c) {
  const Value a = c.floats("self");
  const Value b = c.floats("other");
  const Value gap = abs(a - b);
  const Value near = logical_and(is_finite(gap), gap <= c.real("atol", 1e-8) + abs(b) * c.real("rtol", 1e-5));
  const Value close = logical_or(near, equal(a, b));
  return c.flag("equal_nan", false) ? logical_or(close, logical_and(is_nan(a), is_nan(b))) : close;
}

Value is_among(const Call& c, std::string_view candidates) {
  const Value matches = equal(unsqueeze(c.tensor("elements"), -1), flattened(c.tensor(candidates)));
  const Value found = squeeze(any_of(matches, {-1}), -1);
  return c.flag("invert", false) ? logical_not(found) : found;
}

}  // namespace

void define_logic(Table& table) {
  define_binary(table, "eq.Tensor eq.Scalar", [](Value a, Value b) { return equal(a, b); });
  define_binary(table, "ne.Tensor ne.Scalar not_equal.Tensor not_equal.Scalar",
                [](Value a, Value b) { return not_equal(a, b); });
  define_binary(table, "lt.Tensor lt.Scalar less.Tensor less.Scalar", [](Value a, Value b) { return a < b; });
  define_binary(table, "le.Tensor le.Scalar less_equal.Tensor less_equal.Scalar",
                [](Value a, Value b) { return a <= b; });
  define_binary(table, "gt.Tensor gt.Scalar greater.Tensor greater.Scalar",
                [](Value a, Value b) { return a > b; });
  define_binary(table, "ge.Tensor ge.Scalar greater_equal.Tensor greater_equal.Scalar",
                [](Value a, Value b) { return a >= b; });
  table.define("isclose", "self, other, rtol, atol, equal_nan", is_close);
  table.define("isin.Tensor_Tensor", "elements, test_elements, assume_unique, invert",
               [](const Call& c) { return is_among(c, "test_elements"); });
  table.define("isin.Tensor_Scalar", "elements, test_element, assume_unique, invert",
               [](const Call& c) { return is_among(c, "test_element"); });
  define_unary(table, "isnan", is_nan);
  define_unary(table, "isinf", is_infinite);
  define_unary(table, "isfinite", is_finite);
  define_unary(table, "isposinf", [](Value x) { return equal(x, kInfinity); });
  define_unary(table, "isneginf", [](Value x) { return equal(x, -kInfinity); });

  define_unary(table, "logical_not", logical_not);
  define_binary(table, "logical_and", logical_and);
  define_binary(table, "logical_or", logical_or);
  define_binary(table, "logical_xor", logical_xor);

  define_unary(table, "bitwise_not", bit_not);
  define_binary(table, "bitwise_and.Tensor bitwise_and.Scalar __and__.Tensor __and__.Scalar", bit_and);
  define_binary(table, "bitwise_or.Tensor bitwise_or.Scalar __or__.Tensor __or__.Scalar", bit_or);
  define_binary(table, "bitwise_xor.Tensor bitwise_xor.Scalar __xor__.Tensor __xor__.Scalar", bit_xor);
  define_binary(
      table, "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar __lshift__.Tensor __lshift__.Scalar",
      shift_left);
  define_binary(
      table,
      "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar __rshift__.Tensor __rshift__.Scalar",
      shift_right);
  define_augmented(table, "__iand__.Tensor __iand__.Scalar", bit_and);
  define_augmented(table, "__ior__.Tensor __ior__.Scalar", bit_or);
  define_augmented(table, "__ixor__.Tensor __ixor__.Scalar", bit_xor);

  table.define(
      "where.self where.Scalar where.ScalarSelf where.ScalarOther", "condition, self, other",
      [](const Call& c) { return where(c.tensor("condition"), c.tensor("self"), c.tensor("other")); });
  table.define("masked_fill.Scalar masked_fill.Tensor", "self, mask, value", [](const Call& c) {
    const Value x = c.tensor("self");
    return where(c.tensor("mask"), cast(c.tensor("value"), x.dtype()), x);
  });
}

}  // namespace redpoll::lower
