// Fake quantisation, as in quantisation-aware training: floats are rounded to the levels of a narrow integer,
// and the gradient passes straight through wherever they were not clipped.
#include <cmath>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

// The fused observer's scale for a range of zero, and its least for any other.
constexpr double kScaleOfNoRange = 0.1;
constexpr double kMinScale = 6.1e-5;

// The integers that a quantised value may be.
struct Levels {
  explicit Levels(const Call& c) : lowest(c.real("quant_min")), highest(c.real("quant_max")) {
    require(lowest <= highest, "quant_min, ", lowest, ", is above quant_max, ", highest);
  }

  Value clip(Value level) const { return minimum(maximum(level, lowest), highest); }

  double lowest;
  double highest;
};

// A float is `(level - zero_point) * scale`.
struct Grid {
  Value scale;
  Value zero_point;
};

// One scale for each position of `axis`, or one for all.
Grid spread_over(Value x, const Grid& grid, std::optional<int64_t> axis) {
  const auto spread = [&](Value values) {
    return axis ? along_axis(reshape(values, {x.size(*axis)}), *axis, x.rank()) : reshape(values, {});
  };
  return {spread(grid.scale), spread(grid.zero_point)};
}

// The arithmetic is in PyTorch's order, since a symmetric grid puts the largest weight exactly on a tie.
Value fake_quantize(Value x, const Grid& grid, const Levels& levels) {
  const Value steps = x * (1 / grid.scale);
  const Value level =
      grid.zero_point.dtype() == kFloat ? round(steps + grid.zero_point) : round(steps) + grid.zero_point;
  const Value clipped = levels.clip(level);
  return with_gradient_of(where(equal(level, clipped), x, 0), (clipped - grid.zero_point) * grid.scale);
}

Value fake_quantize_as_given(const Call& c, std::optional<int64_t> axis) {
  const Value x = c.floats("self");
  return fake_quantize(x, spread_over(x, {c.floats("scale"), c.tensor("zero_point")}, axis), Levels(c));
}

// The grid that covers `low` to `high`, and has a level for 0.
Grid choose_grid(Value low, Value high, const Levels& levels, bool symmetric) {
  const double span = levels.highest - levels.lowest;
  require(span > 0, "there is only one level to quantise to");
  low = minimum(low, 0);
  high = maximum(high, 0);
  Value scale = (high - low) / span;
  Value zero_point = levels.lowest - low / scale;
  if (symmetric) {
    const double above = std::floor(span / 2);
    const Value has_both_signs = logical_and(low < 0, 0 < high);
    scale = where(has_both_signs, maximum(-low / (above + 1), high / above), scale);
    zero_point = where(has_both_signs, (levels.lowest + levels.highest) / 2, zero_point);
  }
  const Value is_flat = equal(scale, 0);
  const double nearer_end =
      std::abs(levels.lowest) < std::abs(levels.highest) ? levels.lowest : levels.highest;
  return {where(is_flat, kScaleOfNoRange, maximum(scale, kMinScale)),
          cast(round(levels.clip(where(is_flat, nearer_end, zero_point))), kInt)};
}

// Updates moving averages of the input's least and greatest value, and quantises to the grid that they give.
Value observe_and_fake_quantize(const Call& c) {
  const Value x = c.floats("self");
  if (x.count() == 0) return x;
  std::optional<int64_t> axis;
  Axes others = all_axes(x.rank());
  if (c.flag("per_row_fake_quant", false)) {
    axis = c.axis("ch_axis", x);
    std::erase(others, *axis);
    require(c.tensor("running_min").count() == x.size(*axis),
            "its observer has no range for each channel yet; run the module once before exporting it");
  }
  const auto is_on = [&](std::string_view flag) { return not_equal(reshape(c.tensor(flag), {}), 0); };
  const auto store = [&](std::string_view flag, std::string_view name, Value value) {
    c.assign(name, where(is_on(flag), reshape(value, c.tensor(name).shape()), c.tensor(name)));
    return c.tensor(name);
  };
  const auto observe = [&](std::string_view name, Value extreme) {
    const Value old = c.floats(name);
    const Value seen = reshape(detach(extreme), old.shape());
    return store("observer_on", name,
                 where(is_infinite(old), seen, old + c.real("averaging_const") * (seen - old)));
  };
  const Value low = observe("running_min", smallest(x, others));
  const Value high = observe("running_max", largest(x, others));
  const Levels levels(c);
  const Grid chosen = choose_grid(low, high, levels, c.flag("symmetric_quant", false));
  const Value scale = store("fake_quant_on", "scale", chosen.scale);
  const Value zero_point = store("fake_quant_on", "zero_point", chosen.zero_point);
  return where(is_on("fake_quant_on"), fake_quantize(x, spread_over(x, {scale, zero_point}, axis), levels),
               x);
}

}  // namespace

void define_quantization(Table& table) {
  table.define("fake_quantize_per_tensor_affine fake_quantize_per_tensor_affine.tensor_qparams",
               "self, scale, zero_point, quant_min, quant_max",
               [](const Call& c) { return fake_quantize_as_given(c, std::nullopt); });
  table.define("fake_quantize_per_channel_affine", "self, scale, zero_point, axis, quant_min, quant_max",
               [](const Call& c) { return fake_quantize_as_given(c, c.axis("axis", c.tensor("self"))); });
  table.define("fused_moving_avg_obs_fake_quant",
               "self, observer_on, fake_quant_on, running_min, running_max, scale, zero_point, "
               "averaging_const, quant_min, quant_max, ch_axis, per_row_fake_quant, symmetric_quant",
               observe_and_fake_quantize);
}

}  // namespace redpoll::lower
