// Elementwise arithmetic and rounding.
#include <cfloat>
#include <cmath>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// `x` times the argument `factor`, which is usually 1.
Value scaled(const Call& c, Value x, std::string_view factor) {
  if (!c.has(factor)) return x;
  return !c.is_tensor(factor) && c.real(factor) == 1 ? x : x * c.tensor(factor);
}

// The common exponents are products and roots, which are vector loops.
Value power_of(const Call& c) {
  const Value x = c.tensor("self");
  const Value exponent = c.tensor("exponent");
  const Splat* known = made_by<Splat>(exponent);
  if (x.dtype() == kBool && exponent.dtype() == kBool) return logical_or(x, logical_not(exponent));
  if (known == nullptr || exponent.rank() > 0 || x.dtype() != kFloat) return power(x, exponent);
  if (known->value == 1) return x;
  if (known->value == 2) return x * x;
  if (known->value == 3) return x * x * x;
  if (known->value == 0.5) return sqrt(x);
  if (known->value == -0.5) return 1 / sqrt(x);
  if (known->value == -1) return 1 / x;
  return power(x, exponent);
}

Value divide(const Call& c) {
  const Value a = c.tensor("self");
  const Value b = c.tensor("other");
  if (!c.has("rounding_mode")) return a / b;
  const std::string mode = c.string("rounding_mode", "");
  require(mode == "floor" || mode == "trunc", "the rounding mode ", quote(mode), " is unknown");
  return mode == "floor" ? floor_divide(a, b) : detach(trunc(map(Function::kDivide, {a, b})));
}

Value round_to_decimals(const Call& c) {
  const Value x = c.tensor("self");
  const double unit = std::pow(10.0, std::abs(c.real("decimals")));
  if (x.dtype() != kFloat) return x;
  return c.real("decimals") >= 0 ? round(x * unit) / unit : round(x / unit) * unit;
}

// At a bound that is a number there is no gradient; a bound that is a tensor shares it.
Value bounded(const Call& c, Value x, std::string_view name) {
  const Value bound = c.tensor(name);
  if (c.is_tensor(name) || std::isnan(c.real(name)))
    return name == "min" ? maximum(x, bound) : minimum(x, bound);
  return where(name == "min" ? x <= bound : x >= bound, bound, x);
}

Value clamp(const Call& c) {
  const Value x = c.has("min") ? bounded(c, c.tensor("self"), "min") : c.tensor("self");
  return c.has("max") ? bounded(c, x, "max") : x;
}

Value unless_nan(Value a, Value b, Value of_both) {
  return where(is_nan(b), a, where(is_nan(a), b, of_both));
}

// Minus zero counts as negative.
Value sign_bit(Value x) { return x.dtype() == kFloat ? logical_or(x < 0, 1 / x < 0) : x < 0; }

Value nan_to_num(const Call& c) {
  const Value x = c.tensor("self");
  if (x.dtype() != kFloat) return x;
  const Value bound = where(x > 0, c.real("posinf", FLT_MAX), c.real("neginf", -FLT_MAX));
  return where(is_finite(x), x, where(is_nan(x), c.real("nan", 0), bound));
}

// From the nearer end, so that both ends are exact.
Value lerp(const Call& c) {
  const Value start = c.tensor("self");
  const Value end = c.tensor("end");
  const Value weight = c.floats("weight");
  return where(abs(weight) < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight));
}

}  // namespace

void define_arithmetic(Table& table) {
  define_unary(table, "neg negative", [](Value x) { return -x; });
  define_unary(table, "abs absolute", abs);
  define_unary(table, "sign sgn", sign);
  define_unary(table, "signbit", sign_bit);
  define_unary(table, "square", [](Value x) { return x * cast(x, promote(x.dtype(), kInt)); });
  define_unary(table, "reciprocal", [](Value x) { return 1 / x; });
  define_unary(table, "floor", floor);
  define_unary(table, "ceil", ceil);
  define_unary(table, "trunc fix", trunc);
  define_unary(table, "frac", [](Value x) { return x - trunc(x); });
  define_unary(table, "round", round);
  table.define("round.decimals", "self, decimals", round_to_decimals);

  table.define("add.Tensor add.Scalar", "self, other, alpha",
               [](const Call& c) { return c.tensor("self") + scaled(c, c.tensor("other"), "alpha"); });
  table.define("sub.Tensor sub.Scalar subtract.Tensor", "self, other, alpha",
               [](const Call& c) { return c.tensor("self") - scaled(c, c.tensor("other"), "alpha"); });
  table.define("rsub.Tensor rsub.Scalar", "self, other, alpha",
               [](const Call& c) { return c.tensor("other") - scaled(c, c.tensor("self"), "alpha"); });
  define_binary(table, "mul.Tensor mul.Scalar multiply.Tensor", [](Value a, Value b) { return a * b; });
  table.define(
      "div.Tensor div.Scalar div.Tensor_mode div.Scalar_mode divide.Tensor divide.Tensor_mode "
      "true_divide.Tensor",
      "self, other, rounding_mode", divide);
  define_binary(table, "floor_divide floor_divide.Scalar", floor_divide);
  define_binary(table, "remainder.Tensor remainder.Scalar remainder.Scalar_Tensor", remainder);
  define_binary(table, "fmod.Tensor fmod.Scalar", [](Value a, Value b) {
    return map(Function::kFmod, {a, b});
  });
  table.define("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", "self, exponent", power_of);
  table.define_in_place("pow_.Tensor", "self, exponent", power_of);
  table.define_in_place("floor_divide_.Tensor", "self, other",
                        [](const Call& c) { return floor_divide(c.tensor("self"), c.tensor("other")); });
  define_binary(table, "copysign.Tensor copysign.Scalar",
                [](Value a, Value b) { return abs(a) * where(sign_bit(b), -1.0, 1.0); });
  table.define("addcmul", "self, tensor1, tensor2, value", [](const Call& c) {
    return c.tensor("self") + scaled(c, c.tensor("tensor1"), "value") * c.tensor("tensor2");
  });
  table.define("addcdiv", "self, tensor1, tensor2, value", [](const Call& c) {
    return c.tensor("self") + scaled(c, c.tensor("tensor1"), "value") / c.tensor("tensor2");
  });
  table.define("lerp.Scalar lerp.Tensor", "self, end, weight", lerp);

  define_binary(table, "maximum max.other", [](Value a, Value b) { return maximum(a, b); });
  define_binary(table, "minimum min.other", [](Value a, Value b) { return minimum(a, b); });
  define_binary(table, "fmax", [](Value a, Value b) { return unless_nan(a, b, maximum(a, b)); });
  define_binary(table, "fmin", [](Value a, Value b) { return unless_nan(a, b, minimum(a, b)); });
  table.define("clamp clamp.Tensor clip clip.Tensor", "self, min, max", clamp);
  table.define("clamp_min clamp_min.Tensor", "self, min",
               [](const Call& c) { return bounded(c, c.tensor("self"), "min"); });
  table.define("clamp_max clamp_max.Tensor", "self, max",
               [](const Call& c) { return bounded(c, c.tensor("self"), "max"); });
  table.define("nan_to_num", "self, nan, posinf, neginf", nan_to_num);
}

}  // namespace redpoll::lower
