// Elementwise arithmetic.
#include "lower/idioms.h"
#include "lower/table.h"

namespace redpoll::lower {
namespace {

Value scaled_other(const Call& c, std::string_view name) {
  return c.real("alpha", 1) == 1 ? c.tensor(name) : c.tensor(name) * c.tensor("alpha");
}

// The common exponents are products and roots, which are vector loops.
Value power_of(const Call& c) {
  const Value x = c.tensor("self");
  const Value exponent = c.tensor("exponent");
  const Splat* known = made_by<Splat>(exponent);
  if (known == nullptr || exponent.rank() > 0 || x.dtype() != kFloat) return power(x, exponent);
  if (known->value == 1) return x;
  if (known->value == 2) return x * x;
  if (known->value == 3) return x * x * x;
  if (known->value == 0.5) return sqrt(x);
  if (known->value == -0.5) return 1 / sqrt(x);
  if (known->value == -1) return 1 / x;
  return power(x, exponent);
}

void define_unary(Table& table, std::string_view names, Value (*formula)(Value)) {
  table.define(names, "self", [formula](const Call& c) { return formula(c.tensor("self")); });
}

}  // namespace

void define_arithmetic(Table& table) {
  define_unary(table, "neg", [](Value x) { return -x; });
  define_unary(table, "abs", abs);
  define_unary(table, "sign", sign);
  define_unary(table, "floor", floor);
  define_unary(table, "reciprocal", [](Value x) { return 1 / x; });
  define_unary(table, "sqrt", sqrt);
  define_unary(table, "rsqrt", [](Value x) { return 1 / sqrt(x); });
  define_unary(table, "exp", exp);
  define_unary(table, "expm1", expm1);
  define_unary(table, "log", log);
  define_unary(table, "log1p", log1p);
  define_unary(table, "erf", erf);
  define_unary(table, "sin", sin);
  define_unary(table, "cos", cos);

  table.define("add.Tensor add.Scalar", "self, other, alpha",
               [](const Call& c) { return c.tensor("self") + scaled_other(c, "other"); });
  table.define("sub.Tensor sub.Scalar", "self, other, alpha",
               [](const Call& c) { return c.tensor("self") - scaled_other(c, "other"); });
  table.define("rsub.Tensor rsub.Scalar", "self, other, alpha",
               [](const Call& c) { return c.tensor("other") - scaled_other(c, "self"); });
  table.define("mul.Tensor mul.Scalar", "self, other",
               [](const Call& c) { return c.tensor("self") * c.tensor("other"); });
  table.define("div.Tensor div.Scalar", "self, other",
               [](const Call& c) { return c.tensor("self") / c.tensor("other"); });
  table.define("remainder.Tensor remainder.Scalar", "self, other",
               [](const Call& c) { return remainder(c.tensor("self"), c.tensor("other")); });
  table.define("pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar", "self, exponent", power_of);
  table.define("maximum", "self, other",
               [](const Call& c) { return maximum(c.tensor("self"), c.tensor("other")); });
  table.define("minimum", "self, other",
               [](const Call& c) { return minimum(c.tensor("self"), c.tensor("other")); });
  table.define("clamp clamp.Tensor", "self, min, max", [](const Call& c) {
    Value x = c.tensor("self");
    if (c.has("min")) x = where(x < c.tensor("min"), c.tensor("min"), x);
    return c.has("max") ? where(x > c.tensor("max"), c.tensor("max"), x) : x;
  });
}

}  // namespace redpoll::lower
