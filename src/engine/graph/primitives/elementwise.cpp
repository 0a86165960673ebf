#include "engine/graph/primitives/elementwise.h"

#include <numbers>

#include "engine/graph/ops.h"

namespace redpoll::graph {
namespace {

// Of y = f(a, b, c), where g is the gradient of y.
struct Terms {
  Value a, b, c, y, g;
};

struct Definition {
  std::string_view name;
  size_t arity;
  Values (*gradient)(const Terms&);  // null where the result is never a float, or is itself a gradient
};

Value gate(Value a, Value b) { return map(Function::kGate, {a, b}); }

// As PyTorch: a tie shares the gradient.
Values split_between(const Terms& t, Value a_loses, Value b_loses) {
  const Value share = where(equal(t.a, t.b), t.g * 0.5, t.g);
  return {where(a_loses, 0, share), where(b_loses, 0, share)};
}

Values power_gradient(const Terms& t) {
  const Value flat = logical_and(equal(t.a, 0), t.b >= 0);
  return {where(equal(t.b, 0), 0, t.g * t.b * power(t.a, t.b - 1)), where(flat, 0, t.g * t.y * log(t.a))};
}

Values atan2_gradient(const Terms& t) {
  const Value radius_squared = t.a * t.a + t.b * t.b;
  const Value scaled = where(equal(radius_squared, 0), 0, t.g / radius_squared);
  return {scaled * t.b, -scaled * t.a};
}

Definition define(Function function) {
  using T = const Terms&;
  using enum Function;
  // clang-format off
  switch (function) {
    case kNegate:    return {"negate", 1, [](T t) { return Values{-t.g}; }};
    case kAbs:       return {"abs", 1, [](T t) { return Values{t.g * sign(t.a)}; }};
    case kRelu:      return {"relu", 1, [](T t) { return Values{gate(t.g, t.y)}; }};
    case kFloor:     return {"floor", 1, [](T t) { return Values{zeros_like(t.g)}; }};
    case kRound:     return {"round", 1, [](T t) { return Values{zeros_like(t.g)}; }};
    case kSqrt:      return {"sqrt", 1, [](T t) { return Values{t.g / (2 * t.y)}; }};
    case kExp:       return {"exp", 1, [](T t) { return Values{t.g * t.y}; }};
    case kExpm1:     return {"expm1", 1, [](T t) { return Values{t.g * (t.y + 1)}; }};
    case kLog:       return {"log", 1, [](T t) { return Values{t.g / t.a}; }};
    case kLog1p:     return {"log1p", 1, [](T t) { return Values{t.g / (t.a + 1)}; }};
    case kTanh:      return {"tanh", 1, [](T t) { return Values{t.g * (1 - t.y * t.y)}; }};
    case kSigmoid:   return {"sigmoid", 1, [](T t) { return Values{t.g * (1 - t.y) * t.y}; }};
    case kErf:       return {"erf", 1, [](T t) {
                       return Values{2 * std::numbers::inv_sqrtpi * exp(-(t.a * t.a)) * t.g}; }};
    case kSin:       return {"sin", 1, [](T t) { return Values{t.g * cos(t.a)}; }};
    case kCos:       return {"cos", 1, [](T t) { return Values{-(t.g * sin(t.a))}; }};
    case kGelu:      return {"gelu", 1, [](T t) { return Values{map(kGeluGradient, {t.g, t.a})}; }};
    case kSilu:      return {"silu", 1, [](T t) { return Values{map(kSiluGradient, {t.g, t.a})}; }};
    case kCappedRelu:      return {"capped_relu", 2, [](T t) {
                             return Values{map(kCappedGate, {t.g, t.y, t.b})}; }};
    case kGeluGradient:    return {"gelu_gradient", 2, nullptr};
    case kSiluGradient:    return {"silu_gradient", 2, nullptr};
    case kSigmoidGradient: return {"sigmoid_gradient", 2, nullptr};
    case kTanhGradient:    return {"tanh_gradient", 2, nullptr};
    case kCappedGate:      return {"capped_gate", 3, nullptr};
    case kAdd:       return {"add", 2, [](T t) { return Values{t.g, t.g}; }};
    case kSubtract:  return {"subtract", 2, [](T t) { return Values{t.g, -t.g}; }};
    case kMultiply:  return {"multiply", 2, [](T t) { return Values{t.g * t.b, t.g * t.a}; }};
    case kDivide:    return {"divide", 2, [](T t) { return Values{t.g / t.b, -(t.g * (t.y / t.b))}; }};
    case kFmod:      return {"fmod", 2, [](T t) { return Values{t.g, -(t.g * trunc(t.a / t.b))}; }};
    case kPower:     return {"power", 2, power_gradient};
    case kAtan2:     return {"atan2", 2, atan2_gradient};
    case kMaximum:   return {"maximum", 2, [](T t) { return split_between(t, t.a < t.b, t.b < t.a); }};
    case kMinimum:   return {"minimum", 2, [](T t) { return split_between(t, t.b < t.a, t.a < t.b); }};
    case kGate:      return {"gate", 2, [](T t) { return Values{gate(t.g, t.b)}; }};
    case kEqual:     return {"equal", 2, nullptr};
    case kLess:      return {"less", 2, nullptr};
    case kLessEqual: return {"less_equal", 2, nullptr};
    case kBitAnd:    return {"bit_and", 2, nullptr};
    case kBitXor:    return {"bit_xor", 2, nullptr};
    case kSelect:    return {"select", 3, [](T t) { return Values{{}, where(t.a, t.g, 0), where(t.a, 0, t.g)}; }};
  }
  // clang-format on
  abort_on_bug("a known function", __FILE__, __LINE__);
}

bool accepts(Function function, DType dtype) {
  using enum Function;
  if (function == kBitAnd || function == kBitXor) return dtype == kInt;
  if (needs_floats(function)) return dtype == kFloat;
  return dtype != kBool || function == kMultiply || function == kAbs || function >= kMaximum;
}

}  // namespace

std::string_view name_of(Function function) { return define(function).name; }

size_t arity_of(Function function) { return define(function).arity; }

bool needs_floats(Function function) {
  using enum Function;
  return (function >= kFloor && function <= kCappedGate) || function == kAtan2 || function == kGate;
}

Types Map::infer(const Types& inputs) const {
  require(inputs.size() == arity_of(function), name_of(function), " cannot take ", inputs.size(), " inputs");
  const Type& type = inputs.back();
  require(accepts(function, type.dtype), name_of(function), " is not defined for ", type.dtype);
  for (size_t i = 0; i < inputs.size(); ++i) {
    const bool is_condition = function == Function::kSelect && i == 0;
    require(inputs[i].shape == type.shape && inputs[i].dtype == (is_condition ? kBool : type.dtype),
            "operands ", inputs[i], " and ", type, " do not go together");
  }
  const bool compares = function >= Function::kEqual && function <= Function::kLessEqual;
  return {{compares ? kBool : type.dtype, type.shape}};
}

Values Map::gradient(const Backward& pass) const {
  const auto input = [&](size_t i) { return i < pass.inputs.size() ? pass.inputs[i] : Value(); };
  return define(function).gradient({input(0), input(1), input(2), pass.output, pass.gradient});
}

std::string Map::attributes() const { return std::string(name_of(function)); }

Types Cast::infer(const Types& inputs) const {
  require((dtype == kFloat || dtype == kInt) && dtype != inputs[0].dtype, "cannot cast ", inputs[0], " to ",
          dtype);
  return {{dtype, inputs[0].shape}};
}

}  // namespace redpoll::graph
