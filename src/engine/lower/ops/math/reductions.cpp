// Sums, products, statistics, `any` and `all` over axes, and their cumulative forms.
#include <algorithm>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

using Reducer = Value (*)(Value, const Axes&);

// An overload that reduces everything lacks `dim` and `keepdim`. Named after its last parameter, they are
// never given, and one lowering serves both.
constexpr std::string_view kOverAxes = "self, dim, keepdim, dtype";
constexpr std::string_view kOverAll = "self, dtype, dim, keepdim";

Lowering reduction(Reducer formula) {
  return [formula](const Call& c) {
    const Value x = convert(c.tensor("self"), c.dtype());
    const Axes axes = c.axes("dim", x);
    return convert(keep_or_drop(c, formula(x, axes), axes), c.dtype());
  };
}

// Here an empty list of axes means none of them.
Lowering boolean_reduction(Reducer formula) {
  return [formula](const Call& c) {
    const Value x = cast(c.tensor("self"), kBool);
    const Axes axes = c.axes("dim", x);
    return c.has("dim") && c.integers("dim").empty() ? x : keep_or_drop(c, formula(x, axes), axes);
  };
}

Value counted(Value x) { return cast(x, promote(x.dtype(), kInt)); }
Value product(Value x, const Axes& axes) { return reduce(Reduction::kProduct, counted(x), axes); }
Value sum_of_numbers(Value x, const Axes& axes) { return sum(where(is_nan(x), 0, x), axes); }

enum class Measure : uint8_t { kVariance, kDeviation };

Values spread_and_mean(const Call& c, Measure kind, double correction) {
  const Value x = c.floats("self");
  const Axes axes = c.axes("dim", x);
  double count = 1;
  for (const int64_t axis : axes) count *= static_cast<double>(x.size(axis));
  const Value centre = mean(x, axes);
  const Value distance = x - detach(centre);  // the distances sum to 0, so no gradient goes through the mean
  const Value variance = sum(distance * distance, axes) / std::max(count - correction, 0.0);
  return {keep_or_drop(c, kind == Measure::kVariance ? variance : flat_root(variance), axes),
          keep_or_drop(c, centre, axes)};
}

void define_spread(Table& table, const std::string& name, Measure kind) {
  const Lowering by_flag = [kind](const Call& c) {
    return spread_and_mean(c, kind, c.flag("unbiased", true) ? 1 : 0);
  };
  table.define(std::string_view(name), "self, unbiased, dim, keepdim", by_flag);
  table.define(std::string_view(name + ".dim"), "self, dim, unbiased, keepdim", by_flag);
  table.define(std::string_view(name + ".correction"), "self, dim, correction, keepdim",
               [kind](const Call& c) { return spread_and_mean(c, kind, c.real("correction", 1)); });
}

Lowering running(Reduction kind) {
  return [kind](const Call& c) {
    const Value x = counted(convert(c.tensor("self"), c.dtype()));
    return convert(along(x, c.axis("dim", x), Scan{kind}), c.dtype());
  };
}

// A parallel prefix scan: each round doubles how far back an element has looked.
Value running_log_sum_exp(const Call& c) {
  Value x = at_least_vector(c.floats("self"));
  const int64_t axis = c.axis("dim", x);
  for (int64_t back = 1; back < x.size(axis); back *= 2) {
    const int64_t rest = x.size(axis) - back;
    x = overwrite(x, {axis, back, rest, 1}, log_add_exp(slice(x, axis, back, rest), slice(x, axis, 0, rest)));
  }
  return reshape(x, c.tensor("self").shape());
}

Value differences(const Call& c) {
  const int64_t axis = c.integer("dim", -1);
  const int64_t times = c.integer("n", 1);
  constexpr int64_t kMaxTimes = 64;
  require(times >= 0 && times <= kMaxTimes, "n must be from 0 to ", kMaxTimes, ", but is ", times);
  Value x = c.tensor("self");
  if (times > 0 && c.has("prepend")) x = concat({c.tensor("prepend"), x}, axis);
  if (times > 0 && c.has("append")) x = concat({x, c.tensor("append")}, axis);
  for (int64_t done = 0; done < times && x.size(axis) > 0; ++done) {
    const Value later = slice(x, axis, 1, x.size(axis) - 1);
    const Value earlier = slice(x, axis, 0, x.size(axis) - 1);
    x = x.dtype() == kBool ? not_equal(later, earlier) : later - earlier;
  }
  return x;
}

Value sum_to_size(const Call& c) {
  const Value x = c.tensor("self");
  const Shape shape = c.integers("size");
  require(broadcast_shapes(shape, x.shape()) == x.shape(), "cannot sum ", x.shape(), " to ", shape);
  if (shape == x.shape() && x.rank() > 0) return x;  // as in PyTorch, booleans then stay booleans
  const int64_t added = x.rank() - std::ssize(shape);
  Axes axes = all_axes(x.rank());
  std::erase_if(axes, [&](int64_t axis) { return axis >= added && shape[axis - added] != 1; });
  return reshape(sum(x, axes), shape);
}

}  // namespace

void define_reductions(Table& table) {
  table.define("sum.dim_IntList", kOverAxes, reduction(sum));
  table.define("sum", kOverAll, reduction(sum));
  table.define("mean.dim", kOverAxes, reduction(mean));
  table.define("mean", kOverAll, reduction(mean));
  table.define("prod.dim_int", kOverAxes, reduction(product));
  table.define("prod", kOverAll, reduction(product));
  table.define("amax max", kOverAxes, reduction(largest));
  table.define("amin min", kOverAxes, reduction(smallest));
  table.define("aminmax", kOverAxes, [](const Call& c) {
    const Value x = c.tensor("self");
    const Axes axes = c.axes("dim", x);
    return Values{keep_or_drop(c, smallest(x, axes), axes), keep_or_drop(c, largest(x, axes), axes)};
  });
  table.define("any any.dim any.dims", "self, dim, keepdim", boolean_reduction(any_of));
  table.define("all all.dim all.dims", "self, dim, keepdim", boolean_reduction(all_of));
  table.define("count_nonzero count_nonzero.dim_IntList", kOverAxes,
               reduction([](Value x, const Axes& axes) { return sum(cast(x, kBool), axes); }));
  table.define("nansum", kOverAxes, reduction(sum_of_numbers));
  table.define("nanmean", kOverAxes, reduction([](Value x, const Axes& axes) {
                 return sum_of_numbers(x, axes) / sum(equal(x, x), axes);
               }));
  table.define("logsumexp special_logsumexp", kOverAxes,
               reduction([](Value x, const Axes& axes) { return log_sum_exp(cast(x, kFloat), axes); }));
  table.define("sum_to_size", "self, size", sum_to_size);

  define_spread(table, "var", Measure::kVariance);
  define_spread(table, "var_mean", Measure::kVariance);
  define_spread(table, "std", Measure::kDeviation);
  define_spread(table, "std_mean", Measure::kDeviation);

  table.define("cumsum", "self, dim, dtype", running(Reduction::kSum));
  table.define("cumprod", "self, dim, dtype", running(Reduction::kProduct));
  table.define("logcumsumexp", "self, dim", running_log_sum_exp);
  table.define("diff", "self, n, dim, prepend, append", differences);
}

}  // namespace redpoll::lower
