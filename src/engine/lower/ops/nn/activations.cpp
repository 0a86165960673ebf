// The activations of torch.nn.
#include <numbers>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

constexpr double kSeluAlpha = 1.6732632423543772;
constexpr double kSeluScale = 1.0507009873554805;

Value gelu(const Call& c) {
  const Value x = c.floats("self");
  const std::string form = c.string("approximate", "none");
  require(form == "none" || form == "tanh", "the approximation ", quote(form), " is unknown");
  if (form == "none") return 0.5 * x * (1 + erf(x * (std::numbers::sqrt2 / 2)));
  const double root_two_over_pi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1 + tanh(root_two_over_pi * (x + 0.044715 * (x * x * x))));
}

// Unlike `clamp`, it has no gradient at the bounds themselves.
Value hardtanh(Value x, double low, double high) {
  const auto bound = [&](double value) { return splat(x.graph(), value, {x.dtype(), {}}); };
  return where(x <= bound(low), bound(low), where(x >= bound(high), bound(high), x));
}

Value hardsigmoid(Value x) { return hardtanh(x + 3.0, 0, 6) / 6; }

// Only the negative part goes into expm1, whose overflow would otherwise make the gradient NaN.
Value elu(Value x, double alpha, double input_scale) {
  return where(x > 0, x, alpha * expm1(where(x > 0, 0, x) * input_scale));
}

Value softplus(Value x, double beta, double threshold) {
  const Value is_linear = x * beta > threshold;
  return where(is_linear, x, log1p(exp(where(is_linear, 0, x * beta))) / beta);
}

Value leaky(Value x, Operand slope) { return where(x > 0, x, x * slope); }

Value prelu(const Call& c) {
  const Value x = c.floats("self");
  const Value slope = c.floats("weight");
  return leaky(x, slope.count() == 1 ? reshape(slope, {}) : along_axis(slope, 1, x.rank()));
}

// The result, and the slope that each element had.
Values random_leaky(const Call& c) {
  const Value x = c.floats("self");
  const double lower = c.real("lower", 1.0 / 8);
  const double upper = c.real("upper", 1.0 / 3);
  if (!c.flag("training", false)) return {leaky(x, (lower + upper) / 2), zeros_like(x)};
  const Value slope = where(x > 0, 1, lower + (upper - lower) * c.uniform(x.shape()));
  return {x * slope, slope};
}

Value glu(const Call& c) {
  const Value x = c.floats("self");
  const int64_t axis = c.axis("dim", x, -1);
  const int64_t half = x.size(axis) / 2;
  require(x.size(axis) % 2 == 0, "an axis of ", x.size(axis), " cannot be halved");
  return slice(x, axis, 0, half) * sigmoid(slice(x, axis, half, half));
}

Lowering softmax(bool take_log) {
  return [take_log](const Call& c) {
    const Value x = c.floats("self");
    return along(x, c.axis("dim", x), Softmax{.log = take_log});
  };
}

}  // namespace

void define_activations(Table& table) {
  define_unary(table, "relu", relu);
  define_unary(table, "sigmoid special_expit", sigmoid);
  define_unary(table, "tanh", tanh);
  define_unary(table, "relu6", [](Value x) { return hardtanh(x, 0, 6); });
  define_unary(table, "hardsigmoid", hardsigmoid);
  define_unary(table, "hardswish", [](Value x) { return x * hardsigmoid(x); });
  define_unary(table, "silu", [](Value x) { return x * sigmoid(x); });
  define_unary(table, "mish", [](Value x) { return x * tanh(softplus(x, 1, 20)); });
  define_unary(table, "selu", [](Value x) { return elu(x, kSeluAlpha, 1) * kSeluScale; });
  table.define("gelu", "self, approximate", gelu);
  table.define("glu", "self, dim", glu);
  table.define("leaky_relu", "self, negative_slope",
               [](const Call& c) { return leaky(c.floats("self"), c.real("negative_slope", 0.01)); });
  table.define("prelu", "self, weight", prelu);
  table.define("_prelu_kernel", "self, weight",
               [](const Call& c) { return leaky(c.floats("self"), c.floats("weight")); });
  table.define("rrelu", "self, lower, upper, training", [](const Call& c) { return random_leaky(c)[0]; });
  table.define("rrelu_with_noise_functional", "self, noise, lower, upper, training", random_leaky);
  table.define("hardtanh", "self, min_val, max_val", [](const Call& c) {
    return hardtanh(c.tensor("self"), c.real("min_val", -1), c.real("max_val", 1));
  });
  table.define("elu", "self, alpha, scale, input_scale", [](const Call& c) {
    return elu(c.floats("self"), c.real("alpha", 1), c.real("input_scale", 1)) * c.real("scale", 1);
  });
  table.define("celu", "self, alpha", [](const Call& c) {
    require(c.real("alpha", 1) != 0, "alpha must not be 0");
    return elu(c.floats("self"), c.real("alpha", 1), 1 / c.real("alpha", 1));
  });
  table.define("softplus", "self, beta, threshold", [](const Call& c) {
    return softplus(c.floats("self"), c.real("beta", 1), c.real("threshold", 20));
  });
  table.define("threshold", "self, threshold, value", [](const Call& c) {
    const Value x = c.tensor("self");
    return where(x <= cast(c.tensor("threshold"), x.dtype()), cast(c.tensor("value"), x.dtype()), x);
  });
  table.define("hardshrink", "self, lambd", [](const Call& c) {
    const Value x = c.floats("self");
    return where(abs(x) <= c.real("lambd", 0.5), 0, x);
  });
  table.define("softshrink", "self, lambd", [](const Call& c) {
    const Value x = c.floats("self");
    return where(abs(x) <= c.real("lambd", 0.5), 0, x - sign(x) * c.real("lambd", 0.5));
  });
  table.define("_softmax softmax.int special_softmax", "self, dim", softmax(false));
  table.define("_log_softmax log_softmax.int special_log_softmax", "self, dim", softmax(true));
}

}  // namespace redpoll::lower
