// Operators that make, copy and convert tensors. Where PyTorch leaves memory unset, we give zeros.
#include <algorithm>
#include <cmath>

#include "engine/lower/ops/formulas.h"

namespace redpoll::lower {
namespace {

Value filled(Value value, const Shape& shape, std::optional<DType> dtype) {
  return broadcast_to(convert(value, dtype), shape);
}

Value filled_like(const Call& c, Value value, const Shape& shape) {
  return filled(value, shape, c.dtype().value_or(c.tensor("self").dtype()));
}

// As `ones`, `ones_like` and `new_ones`.
void define_constant(Table& table, std::string_view plain, std::string_view like, std::string_view fresh,
                     double number) {
  const auto value = [number](const Call& c) { return splat(c.graph(), number, {kFloat, {}}); };
  table.define(plain, "size, dtype",
               [value](const Call& c) { return filled(value(c), c.integers("size"), c.dtype()); });
  table.define(like, "self, dtype",
               [value](const Call& c) { return filled_like(c, value(c), c.tensor("self").shape()); });
  table.define(fresh, "self, size, dtype",
               [value](const Call& c) { return filled_like(c, value(c), c.integers("size")); });
}

Value converted(const Call& c) { return convert(c.tensor("self"), c.dtype()); }

Value overwritten(const Call& c, std::string_view source) {
  return filled(c.tensor(source), c.tensor("self").shape(), c.tensor("self").dtype());
}

// Without a `dtype`, it is of integers if all its arguments are.
Value arange(const Call& c, Value start, Value step) {
  const auto known = [](Value number) {
    require(made_by<Splat>(number) != nullptr, "a range must not depend on the data");
    return made_by<Splat>(number)->value;
  };
  const double length = std::ceil((c.real("end") - known(start)) / known(step));
  require(length >= 0 && length <= kMaxElements, "there is no range from ", known(start), " to ",
          c.real("end"), " in steps of ", known(step));
  const DType dtype =
      c.dtype().value_or(promote(promote(start.dtype(), step.dtype()), c.tensor("end").dtype()));
  return convert(convert(start, dtype) + iota(c.graph(), static_cast<int64_t>(length)) * convert(step, dtype),
                 dtype);
}

Value integer(const Call& c, double number) { return splat(c.graph(), number, {kInt, {}}); }

bool wants_floats(const Call& c) { return is_floating(c.dtype().value_or(kFloat)); }

// Each half is counted from its own end, so that both ends are exact.
Value evenly_spaced(const Call& c) {
  const int64_t count = c.integer("steps");
  const Value position = iota(c.graph(), count);
  const double step = count > 1 ? (c.real("end") - c.real("start")) / static_cast<double>(count - 1) : 0;
  return where(position < std::max<int64_t>(count / 2, 1), c.real("start") + step * position,
               c.real("end") - step * (count - 1 - position));
}

// Which integer a point is cut to can hang on its last bit, so these are computed here, in doubles.
Value spaced_integers(const Call& c, double start, double end, std::optional<double> base) {
  constexpr int64_t kMaxSteps = 1 << 12;
  const int64_t count = c.integer("steps");
  require(count >= 0 && count <= kMaxSteps, "there may be up to ", kMaxSteps, " steps of integers, not ",
          count);
  const double step = count > 1 ? (end - start) / static_cast<double>(count - 1) : 0;
  Tensor points(DType::kFloat64, {count});
  for (int64_t i = 0; i < count; ++i) {
    const double point = i < std::max<int64_t>(count / 2, 1)
                             ? start + step * static_cast<double>(i)
                             : end - step * static_cast<double>(count - 1 - i);
    points.as<double>()[i] = base ? std::pow(*base, point) : point;
  }
  return convert(constant(c.graph(), Tensor(points.view(), kInt)), c.dtype());
}

Value linspace(const Call& c) {
  if (wants_floats(c)) return evenly_spaced(c);
  return spaced_integers(c, std::trunc(c.real("start")), std::trunc(c.real("end")), {});
}

Value logspace(const Call& c) {
  if (wants_floats(c)) return power(c.real("base", 10), evenly_spaced(c));
  return spaced_integers(c, std::trunc(c.real("start")), std::trunc(c.real("end")), c.real("base", 10));
}

Value eye(const Call& c, int64_t columns) {
  const Value rows = unsqueeze(iota(c.graph(), c.integer("n")), 1);
  return convert(equal(rows, iota(c.graph(), columns)), c.dtype().value_or(kFloat));
}

Value one_hot(const Call& c) {
  const int64_t classes = c.integer("num_classes", -1);
  require(classes != -1, "give num_classes, without which the shape of the result depends on the data");
  const Value all = iota(c.graph(), classes);
  // Looking the labels up checks their range.
  return cast(equal(unsqueeze(take(all, 0, c.tensor("self")), -1), all), kInt);
}

}  // namespace

void define_creation(Table& table) {
  define_unary(table, "clone contiguous lift_fresh_copy _conj_physical", [](Value x) { return x; });
  table.define("_to_copy to.dtype to.dtype_layout", "self, dtype", converted);
  table.define("to.device", "self, device, dtype", converted);
  define_binary(table, "type_as to.other", [](Value x, Value other) { return cast(x, other.dtype()); });
  table.define("copy", "self, src", [](const Call& c) { return overwritten(c, "src"); });
  table.define("fill.Scalar fill.Tensor", "self, value",
               [](const Call& c) { return overwritten(c, "value"); });
  define_unary(table, "zero", zeros_like);

  define_constant(table, "zeros empty.memory_format", "zeros_like empty_like", "new_zeros new_empty", 0);
  define_constant(table, "ones", "ones_like", "new_ones", 1);
  const Lowering unset = [](const Call& c) {
    return splat(c.graph(), 0, {computed_as(c.dtype().value_or(kFloat)), c.integers("size")});
  };
  table.define("empty_strided", "size, stride, dtype", unset);
  table.define("empty_permuted", "size, physical_layout, dtype", unset);
  table.define("new_empty_strided", "self, size, stride, dtype",
               [](const Call& c) { return filled_like(c, integer(c, 0), c.integers("size")); });
  table.define("scalar_tensor", "s, dtype",
               [](const Call& c) { return convert(c.tensor("s"), c.dtype().value_or(kFloat)); });
  table.define("full", "size, fill_value, dtype",
               [](const Call& c) { return filled(c.tensor("fill_value"), c.integers("size"), c.dtype()); });
  table.define("full_like", "self, fill_value, dtype", [](const Call& c) {
    return filled_like(c, c.tensor("fill_value"), c.tensor("self").shape());
  });
  table.define("new_full", "self, size, fill_value, dtype",
               [](const Call& c) { return filled_like(c, c.tensor("fill_value"), c.integers("size")); });

  table.define("arange", "end, dtype", [](const Call& c) { return arange(c, integer(c, 0), integer(c, 1)); });
  table.define("arange.start", "start, end, dtype",
               [](const Call& c) { return arange(c, c.tensor("start"), integer(c, 1)); });
  table.define("arange.start_step", "start, end, step, dtype", [](const Call& c) {
    return arange(c, c.tensor("start"), c.has("step") ? c.tensor("step") : integer(c, 1));
  });
  table.define("linspace", "start, end, steps, dtype", linspace);
  table.define("logspace", "start, end, steps, base, dtype", logspace);
  table.define("eye", "n, dtype", [](const Call& c) { return eye(c, c.integer("n")); });
  table.define("eye.m", "n, m, dtype", [](const Call& c) { return eye(c, c.integer("m")); });
  table.define("one_hot", "self, num_classes", one_hot);
}

}  // namespace redpoll::lower
