// Dropout and random tensors. A `generator` is ignored: every number comes from the trainer's seed.
#include <cmath>
#include <numbers>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// A uniform float holds this many values.
constexpr int64_t kUniformSteps = int64_t{1} << 24;
// Two of them give 48 bits, of which a range may use so many that no value is visibly favoured.
constexpr double kWidestRange = 0x1p36;
// Where SELU saturates, which is what alpha dropout sets elements to.
constexpr double kSeluFloor = -1.7580993408473766;

// 0 when the layer is off.
double dropout_rate(const Call& c) {
  const double rate = c.real("p");
  require_dropout_rate(rate);
  return c.flag("train", true) ? rate : 0;
}

// Keeps a mean of 0 and a variance of 1.
Value saturated(Value x, Value kept, double rate) {
  if (rate == 1) return x * 0;
  const double scale = 1 / std::sqrt((kSeluFloor * kSeluFloor * rate + 1) * (1 - rate));
  return (where(kept, x, kSeluFloor) - kSeluFloor * rate) * scale;
}

Lowering dropout(Value (*drop)(Value, Value, double), bool whole_channels) {
  return [drop, whole_channels](const Call& c) {
    const Value x = c.tensor("input");
    const double rate = dropout_rate(c);
    if (rate == 0) return x;
    Shape shape = whole_channels ? sizes(x, 0, 2) : x.shape();
    shape.resize(x.shape().size(), 1);
    return drop(x, c.uniform(shape) >= rate, rate);
  };
}

// The result, and which elements were kept.
Values dropout_with_mask(const Call& c) {
  const Value x = c.tensor("input");
  const double rate = dropout_rate(c);
  if (rate == 0) return {x, splat(c.graph(), 1, {kBool, x.shape()})};
  const Value kept = c.uniform(x.shape()) >= rate;
  return {keep_only(x, kept, rate), kept};
}

Value bernoulli(const Call& c, Operand chance) {
  const Value x = c.tensor("self");
  return cast(c.uniform(x.shape()) < chance, x.dtype());
}

// Never 0, so that its logarithm and reciprocal are finite.
Value exponential(const Call& c, const Shape& shape) { return maximum(-log1p(-c.uniform(shape)), 0x1p-25); }

// By the Box-Muller transform.
Value gaussian(const Call& c, const Shape& shape) {
  const Value radius = sqrt(2 * exponential(c, shape));
  return radius * cos(2 * std::numbers::pi * c.uniform(shape));
}

Value normal(const Call& c, const Shape& shape) {
  return gaussian(c, shape) * c.real("std", 1) + c.real("mean", 0);
}

Value normal_of_tensors(const Call& c) {
  const Value mean = c.floats("mean");
  const Value noise =
      gaussian(c, c.has("std") ? broadcast_shapes(mean.shape(), c.tensor("std").shape()) : mean.shape());
  return detach(mean + (c.has("std") ? noise * c.floats("std") : noise));
}

Value random_integers(const Call& c, const Shape& shape, int64_t low, DType dtype) {
  const int64_t high = c.integer("high");
  require(low < high, "there is no integer from ", low, " below ", high);
  const double range = static_cast<double>(high) - static_cast<double>(low);
  if (range > kWidestRange || std::abs(static_cast<double>(low)) > 0x1p52)
    refuse_unsupported("so wide a range of random integers");
  const Value upper = cast(c.uniform(shape) * kUniformSteps, kInt);
  const Value bits = upper * kUniformSteps + cast(c.uniform(shape) * kUniformSteps, kInt);
  return convert(map(Function::kFmod, {bits, high - low}) + low, c.dtype().value_or(dtype));
}

// The Gumbel trick as a race: each class arrives after an exponential time at its own rate.
Value multinomial(const Call& c) {
  Value rates = c.floats("self");
  const int64_t draws = c.integer("num_samples");
  if (!c.flag("replacement", false))
    return slice(along(rates / exponential(c, rates.shape()), -1, ArgSort{.descending = true}), -1, 0, draws);
  rates =
      broadcast_to(unsqueeze(rates, -2), joined(sizes(rates, 0, rates.rank() - 1), {draws, rates.size(-1)}));
  return squeeze(along(rates / exponential(c, rates.shape()), -1, ArgMax{}), -1);
}

const Shape& own_shape(const Call& c) { return c.tensor("self").shape(); }

}  // namespace

void define_dropout(Table& table) {
  table.define("dropout", "input, p, train", dropout(keep_only, false));
  table.define("feature_dropout", "input, p, train", dropout(keep_only, true));
  table.define("alpha_dropout", "input, p, train", dropout(saturated, false));
  table.define("feature_alpha_dropout", "input, p, train", dropout(saturated, true));
  table.define("native_dropout", "input, p, train", dropout_with_mask);
  table.define("native_dropout_backward", "grad_output, mask, scale",
               [](const Call& c) { return c.tensor("grad_output") * c.tensor("mask") * c.real("scale"); });
}

// Each of these is random whatever its arguments, which `derive_evaluation` relies on.
void define_random(Table& table) {
  table.define("bernoulli", "self", [](const Call& c) { return bernoulli(c, c.tensor("self")); });
  table.define("bernoulli.p bernoulli.Tensor", "self, p",
               [](const Call& c) { return bernoulli(c, c.tensor("p")); });
  table.define_in_place("bernoulli_.float", "self, p",
                        [](const Call& c) { return bernoulli(c, c.real("p", 0.5)); });

  table.define("rand", "size", [](const Call& c) { return c.uniform(c.integers("size")); });
  table.define("rand_like", "self", [](const Call& c) { return c.uniform(own_shape(c)); });
  table.define("uniform", "self, from, to", [](const Call& c) {
    return c.real("from", 0) + c.uniform(own_shape(c)) * (c.real("to", 1) - c.real("from", 0));
  });
  table.define("exponential", "self, lambd",
               [](const Call& c) { return exponential(c, own_shape(c)) / c.real("lambd", 1); });

  table.define("randn", "size", [](const Call& c) { return gaussian(c, c.integers("size")); });
  table.define("randn_like", "self", [](const Call& c) { return gaussian(c, own_shape(c)); });
  table.define("normal.float_float", "mean, std, size",
               [](const Call& c) { return normal(c, c.integers("size")); });
  table.define("normal.Tensor_float normal.float_Tensor normal.Tensor_Tensor", "mean, std",
               normal_of_tensors);
  const auto normal_like = [](const Call& c) { return normal(c, own_shape(c)); };
  table.define("normal_functional", "self, mean, std", normal_like);
  table.define_in_place("normal_", "self, mean, std", normal_like);

  table.define("randint", "high, size, dtype",
               [](const Call& c) { return random_integers(c, c.integers("size"), 0, kInt); });
  table.define("randint.low", "low, high, size, dtype",
               [](const Call& c) { return random_integers(c, c.integers("size"), c.integer("low"), kInt); });
  table.define("randint_like", "self, high, dtype",
               [](const Call& c) { return random_integers(c, own_shape(c), 0, c.tensor("self").dtype()); });
  table.define("randint_like.low_dtype", "self, low, high, dtype", [](const Call& c) {
    return random_integers(c, own_shape(c), c.integer("low"), c.tensor("self").dtype());
  });
  table.define("randperm", "n, dtype", [](const Call& c) {
    return convert(along(c.uniform({c.integer("n")}), 0, ArgSort{}), c.dtype());
  });
  table.define("multinomial", "self, num_samples, replacement", multinomial);
}

}  // namespace redpoll::lower
