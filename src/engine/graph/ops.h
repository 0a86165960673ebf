// Building graphs as one writes NumPy. Operands broadcast and are promoted (bool, then integer, then float),
// negative axes count from the end, and whatever does not fit throws Refusal.
#pragma once

#include <concepts>

#include "engine/graph/graph.h"

namespace redpoll::graph {

Value splat(Graph& graph, double value, const Type& type);
Value constant(Graph& graph, Tensor tensor);
/// 0 to `count - 1`.
Value iota(Graph& graph, int64_t count);
inline Value full_like(Value x, double value) { return splat(x.graph(), value, x.type()); }
inline Value zeros_like(Value x) { return full_like(x, 0); }

int64_t wrap_axis(int64_t axis, int64_t rank);
Axes all_axes(int64_t rank);
Shape broadcast_shapes(const Shape& a, const Shape& b);

// A form with a braced list spares each caller the code that makes and destroys a vector.
Value reshape(Value x, const Shape& shape);
[[gnu::noinline]] Value reshape(Value x, std::initializer_list<int64_t> shape);
Value permute(Value x, Axes order);
[[gnu::noinline]] Value permute(Value x, std::initializer_list<int64_t> order);
Value transpose(Value x, int64_t a, int64_t b);
Value move_axis(Value x, int64_t from, int64_t to);
Value squeeze(Value x, int64_t axis);
Value unsqueeze(Value x, int64_t axis);
Value broadcast_to(Value x, const Shape& shape);
Value slice(Value x, int64_t axis, int64_t start, int64_t count, int64_t step = 1);
/// Takes one position of an axis and removes that axis, as `torch.select`.
Value pick(Value x, int64_t axis, int64_t position);
/// Zeros before and after along an axis; a negative amount cuts.
Value pad(Value x, int64_t axis, int64_t before, int64_t after);
/// `x` with its elements in `range` replaced by `part`.
Value overwrite(Value x, const Range& range, Value part);
Value concat(const Values& parts, int64_t axis);
[[gnu::noinline]] Value concat(std::initializer_list<Value> parts, int64_t axis);
Value stack(const Values& parts, int64_t axis);
Value detach(Value x);

Value cast(Value x, DType dtype);
DType promote(DType a, DType b);

/// A value or a plain number, so that `2 * x` and `x < 0.5` work. Formulas pass thousands of them, so it is
/// laid out as a `Value` is, and travels in the same two registers.
class Operand {
 public:
  [[gnu::always_inline]] Operand(Value tensor) : graph_(&tensor.graph()), id_(tensor.id()) {}
  template <std::integral T>
  [[gnu::always_inline]] Operand(T integer)
      : number_(static_cast<double>(integer)), id_(std::same_as<T, bool> ? kBoolNumber : kIntNumber) {}
  [[gnu::always_inline]] Operand(double real) : number_(real), id_(kFloatNumber) {}

  /// Empty for a number.
  Value value() const { return id_ < 0 ? Value() : Value(*graph_, id_); }
  double number() const { return id_ < 0 ? number_ : 0; }
  DType dtype() const;

 private:
  // In place of an id, for each type of number.
  static constexpr ValueId kBoolNumber = -2;
  static constexpr ValueId kIntNumber = -3;
  static constexpr ValueId kFloatNumber = -4;

  union {
    Graph* graph_;
    double number_;
  };
  ValueId id_;
};

/// At least one operand is a value.
Value map(Function function, std::initializer_list<Operand> operands);

inline Value operator-(Value x) { return map(Function::kNegate, {x}); }
inline Value operator+(Operand a, Operand b) { return map(Function::kAdd, {a, b}); }
inline Value operator-(Operand a, Operand b) { return map(Function::kSubtract, {a, b}); }
inline Value operator*(Operand a, Operand b) { return map(Function::kMultiply, {a, b}); }
/// True division, also of integers.
Value operator/(Operand a, Operand b);
inline Value operator<(Operand a, Operand b) { return map(Function::kLess, {a, b}); }
inline Value operator<=(Operand a, Operand b) { return map(Function::kLessEqual, {a, b}); }
inline Value operator>(Operand a, Operand b) { return b < a; }
inline Value operator>=(Operand a, Operand b) { return b <= a; }
inline Value equal(Operand a, Operand b) { return map(Function::kEqual, {a, b}); }
inline Value logical_not(Value x) { return equal(x, false); }
inline Value not_equal(Operand a, Operand b) { return logical_not(equal(a, b)); }
inline Value maximum(Operand a, Operand b) { return map(Function::kMaximum, {a, b}); }
inline Value minimum(Operand a, Operand b) { return map(Function::kMinimum, {a, b}); }
inline Value logical_and(Value a, Value b) { return minimum(cast(a, kBool), cast(b, kBool)); }
inline Value logical_or(Value a, Value b) { return maximum(cast(a, kBool), cast(b, kBool)); }
inline Value where(Value condition, Operand a, Operand b) {
  return map(Function::kSelect, {condition, a, b});
}
inline Value power(Operand a, Operand b) { return map(Function::kPower, {a, b}); }
inline Value abs(Value x) { return map(Function::kAbs, {x}); }
inline Value relu(Value x) { return map(Function::kRelu, {x}); }
inline Value floor(Value x) { return x.dtype() == kFloat ? map(Function::kFloor, {x}) : x; }
inline Value ceil(Value x) { return -floor(-x); }
/// Ties go to the even number.
inline Value round(Value x) { return x.dtype() == kFloat ? map(Function::kRound, {x}) : x; }
inline Value sqrt(Value x) { return map(Function::kSqrt, {x}); }
inline Value exp(Value x) { return map(Function::kExp, {x}); }
inline Value expm1(Value x) { return map(Function::kExpm1, {x}); }
inline Value log(Value x) { return map(Function::kLog, {x}); }
inline Value log1p(Value x) { return map(Function::kLog1p, {x}); }
inline Value tanh(Value x) { return map(Function::kTanh, {x}); }
inline Value sigmoid(Value x) { return map(Function::kSigmoid, {x}); }
inline Value erf(Value x) { return map(Function::kErf, {x}); }
inline Value sin(Value x) { return map(Function::kSin, {x}); }
inline Value cos(Value x) { return map(Function::kCos, {x}); }
/// Adds a term to a sum that starts as none.
inline void accumulate(Value& total, Value term) { total = total ? total + term : term; }
Value sign(Value x);
Value trunc(Value x);

/// The reduced axes stay, with size 1, as with `keepdim=True`.
Value reduce(Reduction kind, Value x, const Axes& axes);
[[gnu::noinline]] Value reduce(Reduction kind, Value x, std::initializer_list<int64_t> axes);
inline Value sum(Value x, const Axes& axes) { return reduce(Reduction::kSum, x, axes); }
inline Value sum(Value x, std::initializer_list<int64_t> axes) { return reduce(Reduction::kSum, x, axes); }
Value mean(Value x, const Axes& axes);
/// A scalar.
Value sum_all(Value x);

/// As `torch.gather`. `indices` has the rank of `source`; on the other axes they broadcast.
Value gather(Value source, int64_t axis, Value indices);
/// As `source[:, indices]`: the shape of `indices` replaces the axis.
Value take(Value source, int64_t axis, Value indices);
/// Batch axes broadcast; both have at least two axes.
Value matmul(Value a, Value b);

}  // namespace redpoll::graph
