// Operators that make, copy and convert tensors. Where PyTorch leaves memory unset, we give zeros.
#include <cmath>

#include "lower/ops/formulas.h"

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

Value arange(const Call& c, Value start, double first, double step) {
  const double length = std::ceil((c.real("end") - first) / step);
  require(length >= 0 && length <= kMaxElements, "there is no range from ", first, " to ", c.real("end"),
          " in steps of ", step);
  const DType dtype = promote(promote(start.dtype(), c.tensor("end").dtype()), kInt);
  const Value steps = cast(iota(c.graph(), static_cast<int64_t>(length)), dtype);
  return convert(start + steps * splat(c.graph(), step, {dtype, {}}), c.dtype());
}

Value arange_from(const Call& c) {
  const bool whole_steps = !c.has("step") || c.tensor("step").dtype() != kFloat;
  return arange(c, whole_steps ? c.tensor("start") : c.floats("start"), c.real("start"), c.real("step", 1));
}

// Each half is counted from its own end, so that both ends are exact.
Value evenly_spaced(Value start, Value end, int64_t count) {
  if (count == 1) return reshape(start, {1});
  const Value place = iota(start.graph(), count);
  const Value step = (end - start) / (count - 1);
  return detach(where(place < count / 2, start + step * place, end - step * (count - 1 - place)));
}

Value linspace(const Call& c) {
  const auto end = [&](std::string_view name) { return cast(convert(c.tensor(name), c.dtype()), kFloat); };
  return convert(evenly_spaced(end("start"), end("end"), c.integer("steps")), c.dtype());
}

Value logspace(const Call& c) {
  const Value exponents = evenly_spaced(c.floats("start"), c.floats("end"), c.integer("steps"));
  return convert(power(c.real("base", 10), exponents), c.dtype());
}

Value eye(const Call& c, int64_t columns) {
  const Value rows = unsqueeze(iota(c.graph(), c.integer("n")), 1);
  return convert(equal(rows, iota(c.graph(), columns)), c.dtype().value_or(kFloat));
}

Value one_hot(const Call& c) {
  const int64_t classes = c.integer("num_classes", -1);
  require(classes != -1, "one_hot needs num_classes, or the shape of its result would depend on the data");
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
  table.define("scalar_tensor", "s, dtype",
               [](const Call& c) { return convert(c.tensor("s"), c.dtype().value_or(kFloat)); });
  table.define("full", "size, fill_value, dtype",
               [](const Call& c) { return filled(c.tensor("fill_value"), c.integers("size"), c.dtype()); });
  table.define("full_like", "self, fill_value, dtype", [](const Call& c) {
    return filled_like(c, c.tensor("fill_value"), c.tensor("self").shape());
  });
  table.define("new_full", "self, size, fill_value, dtype",
               [](const Call& c) { return filled_like(c, c.tensor("fill_value"), c.integers("size")); });

  table.define("arange", "end, dtype", [](const Call& c) {
    return arange(c, splat(c.graph(), 0, {kInt, {}}), 0, 1);
  });
  table.define("arange.start", "start, end, dtype",
               [](const Call& c) { return arange(c, c.tensor("start"), c.real("start"), 1); });
  table.define("arange.start_step", "start, end, step, dtype", arange_from);
  table.define("linspace linspace.Tensor_Tensor linspace.Tensor_Scalar linspace.Scalar_Tensor",
               "start, end, steps, dtype", linspace);
  table.define("logspace", "start, end, steps, base, dtype", logspace);
  table.define("eye", "n, dtype", [](const Call& c) { return eye(c, c.integer("n")); });
  table.define("eye.m", "n, m, dtype", [](const Call& c) { return eye(c, c.integer("m")); });
  table.define("one_hot", "self, num_classes", one_hot);
}

}  // namespace redpoll::lower
