// Normalisation. Batch, layer, group and instance norm are one primitive over differently folded axes.
#include <limits>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

struct Normalized {
  Value y;
  Value mean;  // [batches, groups], as the variance
  Value variance;
  double epsilon;

  Value inverse_deviation() const { return 1 / sqrt(variance + epsilon); }
};

Value per_channel(const Call& c, std::string_view name, int64_t channels, double fallback) {
  return c.has(name) ? reshape(c.floats(name), {channels}) : splat(c.graph(), fallback, {kFloat, {channels}});
}

// `rows` is [batches, rows, channels].
Normalized normalize(const Call& c, Value rows, int64_t groups) {
  const double epsilon = c.real("eps", 1e-5);
  const int64_t channels = rows.size(2);
  const Values results =
      c.graph().add(Normalize{groups, epsilon},
                    {rows, per_channel(c, "weight", channels, 1), per_channel(c, "bias", channels, 0)});
  return {results[0], results[1], results[2], epsilon};
}

// Of an input [N, C, ...], with statistics for each example or for all together.
Normalized normalize_channels(const Call& c, int64_t groups, bool per_example) {
  const Value x = move_axis(c.floats("input"), 1, -1);
  const int64_t rows = element_count(sizes(x, per_example ? 1 : 0, x.rank() - 1));
  Normalized result = normalize(c, reshape(x, {per_example ? x.size(0) : 1, rows, x.size(-1)}), groups);
  result.y = move_axis(reshape(result.y, x.shape()), -1, 1);
  return result;
}

// PyTorch differentiates the statistics too, which the primitive does not. Unless read, they cost nothing.
Values group_norm(const Call& c, std::string_view name) {
  const Value x = c.floats("input");
  const int64_t groups = c.integer(name);
  const Normalized result = normalize_channels(c, groups, true);
  const Value rows = reshape(x, {x.size(0), groups, element_count(sizes(x, 1)) / groups});
  const Value centre = mean(rows, {2});
  const Value variance = mean((rows - centre) * (rows - centre), {2});
  return {result.y, squeeze(centre, 2), squeeze(1 / sqrt(variance + result.epsilon), 2)};
}

int64_t first_normalized_axis(const Call& c, Value x) {
  const Shape inner = c.integers("normalized_shape");
  const int64_t first = x.rank() - std::ssize(inner);
  require(sizes(x, first) == inner, "an input of shape ", x.shape(), " does not end in ", inner);
  return first;
}

Values layer_norm(const Call& c) {
  const Value x = c.floats("input");
  const int64_t first = first_normalized_axis(c, x);
  const Shape inner = sizes(x, first);
  const Normalized result =
      normalize(c, reshape(x, {element_count(sizes(x, 0, first)), 1, element_count(inner)}), 1);
  const Shape kept = joined(sizes(x, 0, first), Shape(inner.size(), 1));
  return {reshape(result.y, x.shape()), reshape(result.mean, kept),
          reshape(result.inverse_deviation(), kept)};
}

Value rms_norm(const Call& c) {
  const Value x = c.floats("input");
  const int64_t first = first_normalized_axis(c, x);
  Axes axes = all_axes(x.rank());
  axes.erase(axes.begin(), axes.begin() + first);
  const Value y = x * (1 / sqrt(mean(x * x, axes) + c.real("eps", std::numeric_limits<float>::epsilon())));
  return c.has("weight") ? y * c.tensor("weight") : y;
}

// The L2 norm of each slice along `dim`, or with -1 of the whole.
Value length_of_slices(const Call& c, Value v) {
  Axes others = all_axes(v.rank());
  if (c.integer("dim", 0) != -1) std::erase(others, c.axis("dim", v, 0));
  return sqrt(sum(v * v, others));
}

Values weight_norm(const Call& c) {
  const Value length = length_of_slices(c, c.floats("v"));
  return {c.floats("v") * (c.floats("g") / length), length};
}

// The result, the batch's mean and inverse deviation, and the next running mean and variance.
Values by_running_statistics(const Call& c) {
  const Value x = c.floats("input");
  const Value running_mean = c.floats("running_mean");
  const Value running_variance = c.floats("running_var");
  const Value scale = per_channel(c, "weight", x.size(1), 1) / sqrt(running_variance + c.real("eps"));
  const auto spread = [&](Value vector) { return along_axis(vector, 1, x.rank()); };
  const Value y = (x - spread(running_mean)) * spread(scale) + spread(per_channel(c, "bias", x.size(1), 0));
  const Value none = splat(c.graph(), 0, {kFloat, {0}});
  return {y, none, none, running_mean, running_variance};
}

// The same results, in training.
Values by_own_statistics(const Call& c, bool per_example) {
  const Value x = c.tensor("input");
  const Normalized result = normalize_channels(c, x.size(1), per_example);
  const int64_t samples = element_count(sizes(x, 2)) * (per_example ? 1 : x.size(0));
  require(samples != 1, "training needs more than one value per channel, but the input has shape ",
          x.shape());
  const auto flat = [](Value statistic) { return squeeze(mean(statistic, {0}), 0); };
  const auto next = [&](std::string_view name, Value seen) {
    return c.has(name) ? (1 - c.floats("momentum")) * c.floats(name) + c.floats("momentum") * seen : seen;
  };
  const double unbias = static_cast<double>(samples) / static_cast<double>(samples - 1);
  return {result.y, flat(result.mean), flat(result.inverse_deviation()),
          next("running_mean", flat(result.mean)), next("running_var", flat(result.variance) * unbias)};
}

// These change their running statistics in place.
Lowering updating_norm(std::string_view training, bool per_example) {
  return [training, per_example](const Call& c) {
    if (c.tensor("input").shape() == Shape{0}) return Values{c.tensor("input")};
    if (!c.flag(training)) return by_running_statistics(c);
    Values results = by_own_statistics(c, per_example);
    if (c.has("running_mean")) c.assign("running_mean", results[3]);
    if (c.has("running_var")) c.assign("running_var", results[4]);
    return results;
  };
}

}  // namespace

void define_normalizations(Table& table) {
  table.define("group_norm", "input, num_groups, weight, bias, eps",
               [](const Call& c) { return group_norm(c, "num_groups"); });
  table.define("native_group_norm", "input, weight, bias, N, C, HxW, group, eps",
               [](const Call& c) { return group_norm(c, "group"); });
  table.define("layer_norm native_layer_norm", "input, normalized_shape, weight, bias, eps", layer_norm);

  table.define("rms_norm", "input, normalized_shape, weight, eps", rms_norm);
  table.define("_weight_norm _weight_norm_interface", "v, g, dim", weight_norm);

  constexpr std::string_view kBatchNorm =
      "input, weight, bias, running_mean, running_var, training, momentum, eps";
  table.define("batch_norm native_batch_norm _native_batch_norm_legit", kBatchNorm,
               updating_norm("training", false));
  table.define("_native_batch_norm_legit_functional", kBatchNorm, [](const Call& c) {
    return c.flag("training") ? by_own_statistics(c, false) : by_running_statistics(c);
  });
  table.define("_native_batch_norm_legit.no_stats",
               "input, weight, bias, training, momentum, eps, running_mean, running_var",
               [](const Call& c) { return by_own_statistics(c, false); });
  table.define("_native_batch_norm_legit_no_training",
               "input, weight, bias, running_mean, running_var, momentum, eps", by_running_statistics);
  table.define("instance_norm",
               "input, weight, bias, running_mean, running_var, use_input_stats, momentum, eps",
               updating_norm("use_input_stats", true));
}

}  // namespace redpoll::lower
