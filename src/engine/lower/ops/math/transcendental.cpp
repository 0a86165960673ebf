// Roots, exponentials, logarithms and trigonometry.
#include <cmath>
#include <numbers>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

using std::numbers::ln10;
using std::numbers::ln2;
using std::numbers::pi;

Value atan2(Operand y, Operand x) { return map(Function::kAtan2, {y, x}); }

// The other side of a right triangle whose hypotenuse is 1.
Value other_side(Value x) { return sqrt((1.0 - x) * (1.0 + x)); }

// An odd function, computed where it does not cancel. `abs` would lose the gradient at 0.
Value asinh(Value x) {
  const Value side = where(x < 0, -1.0, 1.0);
  const Value size = x * side;
  return side * log1p(size + size * (size / (1 + sqrt(1 + size * size))));
}

// Exact at powers of the base, since a whole part is often taken next.
Value log_to_base(Value x, double base, double log_of_base) {
  const Value estimate = log(x) / log_of_base;
  const Value whole = round(estimate);
  return with_gradient_of(estimate, where(equal(power(base, whole), x), whole, estimate));
}

Value times_log(Value x, Value y, Value (*logarithm)(Value), double pole) {
  const Value vanishes = logical_and(equal(x, 0), y <= pole);
  return x * logarithm(where(vanishes, pole + 1, y));
}

Value logit(const Call& c) {
  Value x = c.floats("self");
  if (const double margin = c.real("eps", -1); margin >= 0)
    x = where(x < margin, margin, where(x > 1 - margin, 1 - margin, x));
  return log(x / (1 - x));
}

Value sinc(Value x) {
  const Value angle = where(equal(x, 0), 1, x * pi);
  return where(equal(x, 0), 1, sin(angle) / angle);
}

// Stirling's series, once x is moved up to where that converges; below 1/2, by the reflection formula.
Value log_gamma(Value x) {
  constexpr int kShift = 4;
  const Value reflects = x < 0.5;
  Value z = where(reflects, 1.0 - x, x);
  Value y = zeros_like(z);
  for (int i = 0; i < kShift; ++i, z = z + 1) y = y - log(z);
  const Value r = 1 / (z * z);
  y = y + (z - 0.5) * log(z) - z + std::log(2 * pi) / 2 + (1.0 / 12 - r * (1.0 / 360 - r / 1260)) / z;
  const Value fraction = where(reflects, x - map(Function::kRound, {x}), 0.5);
  return where(is_infinite(x), kInfinity, where(reflects, log(pi / abs(sin(pi * fraction))) - y, y));
}

}  // namespace

void define_transcendental(Table& table) {
  define_unary(table, "sqrt", sqrt);
  define_unary(table, "rsqrt", [](Value x) { return 1 / sqrt(x); });
  define_binary(table, "hypot", [](Value a, Value b) { return sqrt(a * a + b * b); });

  define_unary(table, "exp", exp);
  define_unary(table, "exp2 special_exp2", [](Value x) { return power(2.0, x); });
  define_unary(table, "expm1 special_expm1", expm1);
  define_unary(table, "log", log);
  define_unary(table, "log2", [](Value x) { return log_to_base(x, 2, ln2); });
  define_unary(table, "log10", [](Value x) { return log_to_base(x, 10, ln10); });
  define_unary(table, "log1p special_log1p", log1p);
  define_binary(table, "logaddexp", log_add_exp);
  define_binary(table, "xlogy.Tensor xlogy.Scalar_Self xlogy.Scalar_Other special_xlogy",
                [](Value x, Value y) { return times_log(x, y, log, 0); });
  define_binary(table, "special_xlog1py", [](Value x, Value y) { return times_log(x, y, log1p, -1); });
  table.define("logit special_logit", "self, eps", logit);
  define_unary(table, "lgamma special_gammaln", log_gamma);
  define_unary(table, "erf special_erf", erf);
  define_unary(table, "erfc special_erfc", [](Value x) { return 1 - erf(x); });
  define_unary(table, "special_ndtr", [](Value x) { return 0.5 + 0.5 * erf(x * (std::numbers::sqrt2 / 2)); });

  define_unary(table, "sin", sin);
  define_unary(table, "cos", cos);
  define_unary(table, "tan", [](Value x) { return sin(x) / cos(x); });
  define_unary(table, "sinc", sinc);
  define_unary(table, "asin arcsin", [](Value x) { return atan2(x, other_side(x)); });
  define_unary(table, "acos arccos", [](Value x) { return atan2(other_side(x), x); });
  define_unary(table, "atan arctan", [](Value x) { return atan2(x, 1); });
  define_binary(table, "atan2 arctan2", [](Value y, Value x) { return atan2(y, x); });
  define_unary(table, "deg2rad", [](Value x) { return x * (pi / 180); });
  define_unary(table, "rad2deg", [](Value x) { return x * (180 / pi); });

  define_unary(table, "sinh", [](Value x) { return 0.5 * (expm1(x) - expm1(0.0 - x)); });
  define_unary(table, "cosh", [](Value x) { return 0.5 * (exp(x) + exp(0.0 - x)); });
  define_unary(table, "asinh arcsinh", asinh);
  define_unary(table, "acosh arccosh",
               [](Value x) { return log1p(x - 1.0 + sqrt(x - 1.0) * sqrt(x + 1.0)); });
  define_unary(table, "atanh arctanh", [](Value x) { return 0.5 * (log1p(x) - log1p(0.0 - x)); });
}

}  // namespace redpoll::lower
