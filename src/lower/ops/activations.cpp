// The activations of torch.nn.
#include <numbers>

#include "lower/idioms.h"
#include "lower/table.h"

namespace redpoll::lower {
namespace {

Value gelu(const Call& c) {
  const Value x = c.floats("self");
  if (c.string("approximate", "none") == "none") return 0.5 * x * (1 + erf(x * (std::numbers::sqrt2 / 2)));
  const double root_two_over_pi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return 0.5 * x * (1 + tanh(root_two_over_pi * (x + 0.044715 * (x * x * x))));
}

Lowering softmax(bool take_log) {
  return [take_log](const Call& c) {
    const Value x = c.floats("self");
    return along(x, c.axis("dim", x), Softmax{take_log});
  };
}

}  // namespace

void define_activations(Table& table) {
  table.define("relu", "self", [](const Call& c) { return relu(c.tensor("self")); });
  table.define("sigmoid", "self", [](const Call& c) { return sigmoid(c.tensor("self")); });
  table.define("tanh", "self", [](const Call& c) { return tanh(c.tensor("self")); });
  table.define("gelu", "self, approximate", gelu);
  table.define("leaky_relu", "self, negative_slope", [](const Call& c) {
    const Value x = c.floats("self");
    return where(x > 0, x, x * c.real("negative_slope", 0.01));
  });
  // Unlike `clamp`, it has no gradient at the bounds themselves.
  table.define("hardtanh", "self, min_val, max_val", [](const Call& c) {
    const Value x = c.tensor("self");
    const auto bound = [&](double value) { return splat(c.graph(), value, {x.dtype(), {}}); };
    const Value low = bound(c.real("min_val", -1));
    const Value high = bound(c.real("max_val", 1));
    return where(x <= low, low, where(x >= high, high, x));
  });
  table.define("elu", "self, alpha, scale, input_scale", [](const Call& c) {
    const Value x = c.floats("self");
    // Only the negative part goes into expm1, whose overflow would otherwise make the gradient NaN.
    const Value below = c.real("alpha", 1) * expm1(where(x > 0, 0, x) * c.real("input_scale", 1));
    return where(x > 0, x, below) * c.real("scale", 1);
  });
  table.define("_softmax softmax.int", "self, dim", softmax(false));
  table.define("_log_softmax log_softmax.int", "self, dim", softmax(true));
}

}  // namespace redpoll::lower
