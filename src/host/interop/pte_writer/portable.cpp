#include "host/interop/pte_writer/portable.h"

#include <algorithm>
#include <array>

#include "engine/graph/ops.h"

namespace redpoll::pte_writer {
namespace {

using namespace graph;

template <class P>
Views emit(const P& /*primitive*/, const Site& /*site*/) {
  refuse("ExecuTorch has no kernel for ", P::kSignature.name);
}

// Leaves and views

Views emit(const Constant& constant, const Site& s) {
  return {s.method.add({s.type.dtype, s.type.shape, constant.tensor})};
}

Views emit(const Splat& splat, const Site& s) {
  return {s.method.filled(splat.value, s.type.dtype, s.type.shape)};
}

// The kernel rounds a double, and so can give 1.
Views emit(const Uniform& /*uniform*/, const Site& s) {
  const View drawn = s.method.call("rand.out", {s.type.shape}, kFloat, s.type.shape);
  const View highest = s.method.filled(1 - 0x1p-24, kFloat, {});
  return {s.method.call("minimum.out", {drawn, highest}, kFloat, s.type.shape)};
}

Views emit(const Reshape& /*reshape*/, const Site& s) {
  const View& x = s.in[0];
  const std::optional<Strides> strides = reshaped_strides(x.shape, x.strides, s.type.shape);
  return {strides ? View{x.buffer, x.dtype, s.type.shape, *strides}
                  : s.method.dense(x).reshaped(s.type.shape)};
}

Views emit(const Permute& permute, const Site& s) { return {s.in[0].permuted(permute.order)}; }
Views emit(const Broadcast& /*broadcast*/, const Site& s) { return {s.in[0].broadcast(s.type.shape)}; }
Views emit(const Cast& cast, const Site& s) { return {s.method.converted(s.in[0], cast.dtype)}; }

// For kernels that work in any order of axes: that of the largest operand, which then needs no copy.
class Ordered {
 public:
  explicit Ordered(const Site& site)
      : site_(site),
        order_(std::ranges::max(site.in, {}, [](const View& x) { return x.unrepeated().count(); }).order()) {}

  View packed(const View& x) const { return site_.method.packed(x.permuted(order_)); }
  View dense(const View& x) const { return site_.method.dense(x.permuted(order_)); }
  int64_t axis(int64_t logical) const { return std::ranges::find(order_, logical) - order_.begin(); }
  Views finish(const View& result) const { return {result.restored(order_).broadcast(site_.type.shape)}; }

  Views call(std::string_view kernel, std::vector<Argument> arguments) const {
    Shape shape;
    for (const int64_t logical : order_) shape.push_back(site_.type.shape[logical]);
    return finish(site_.method.call(kernel, std::move(arguments), site_.type.dtype, shape));
  }

 private:
  const Site& site_;
  AxisOrder order_;
};

View flipped(Method& method, const View& x, int64_t axis) {
  return method.call("flip.out", {x, Integers{axis}}, x.dtype, x.shape);
}

// Start, end and step, going upwards.
std::array<int64_t, 3> ascending(const Range& range) {
  const int64_t last = range.start + (range.count - 1) * range.step;
  return {std::min(range.start, last), std::max(range.start, last) + 1, std::abs(range.step)};
}

Views emit(const Slice& slice, const Site& s) {
  if (s.in[0].strides[slice.range.axis] == 0) return {s.in[0].broadcast(s.type.shape)};
  const Ordered ordered(s);
  const int64_t axis = ordered.axis(slice.range.axis);
  const auto [start, end, step] = ascending(slice.range);
  const View x = ordered.packed(s.in[0]);
  const View part = s.method.call("slice_copy.Tensor_out", {x, axis, start, end, step}, x.dtype,
                                  resized({x.dtype, x.shape}, axis, slice.range.count).shape);
  return ordered.finish(slice.range.step < 0 ? flipped(s.method, part, axis) : part);
}

Views emit(const Spread& spread, const Site& s) {
  const Ordered ordered(s);
  const int64_t axis = ordered.axis(spread.range.axis);
  const auto [start, end, step] = ascending(spread.range);
  View part = ordered.dense(s.in[0]);
  if (spread.range.step < 0) part = flipped(s.method, part, axis);
  const View zeros = ordered.dense(s.method.filled(0, s.type.dtype, s.type.shape));
  return ordered.call("slice_scatter.out", {zeros, part, axis, start, end, step});
}

Views emit(const Concat& concat, const Site& s) {
  const Ordered ordered(s);
  Views parts;
  for (const View& part : s.in) {
    if (part.count() > 0) parts.push_back(ordered.dense(part));
  }
  return ordered.call("cat.out", {parts, ordered.axis(concat.axis)});
}

// Elementwise

std::string_view kernel_of(Function function, DType dtype) {
  using enum Function;
  switch (function) {
    case kNegate: return "neg.out";
    case kAbs: return "abs.out";
    case kRelu: return "relu.out";
    case kFloor: return "floor.out";
    case kRound: return "round.out";
    case kSqrt: return "sqrt.out";
    case kExp: return "exp.out";
    case kExpm1: return "expm1.out";
    case kLog: return "log.out";
    case kLog1p: return "log1p.out";
    case kTanh: return "tanh.out";
    case kSigmoid: return "sigmoid.out";
    case kErf: return "erf.out";
    case kSin: return "sin.out";
    case kCos: return "cos.out";
    case kAdd: return "add.out";
    case kSubtract: return "sub.out";
    case kMultiply: return dtype == kBool ? "logical_and.out" : "mul.out";
    case kDivide: return dtype == kInt ? "div.out_mode" : "div.out";
    case kFmod: return "fmod.Tensor_out";
    case kPower: return "pow.Tensor_Tensor_out";
    case kAtan2: return "atan2.out";
    case kMaximum: return dtype == kBool ? "logical_or.out" : "maximum.out";
    case kMinimum: return dtype == kBool ? "logical_and.out" : "minimum.out";
    case kEqual: return "eq.Tensor_out";
    case kLess: return "lt.Tensor_out";
    case kLessEqual: return "le.Tensor_out";
    case kBitAnd: return "bitwise_and.Tensor_out";
    case kBitXor: return "bitwise_xor.Tensor_out";
    case kSelect: return "where.self_out";
    default: break;  // `emit` decomposes the gate, and the fused functions are made only for our own kernels
  }
  refuse("ExecuTorch has no kernel for ", name_of(function));
}

Views emit(const Map& mapping, const Site& s) {
  if (mapping.function == Function::kGate) {
    const View zero = s.method.filled(0, kFloat, s.type.shape);
    const Views is_shut = emit(Map{Function::kLessEqual}, {s.method, {s.in[1], zero}, {kBool, s.type.shape}});
    return emit(Map{Function::kSelect}, {s.method, {is_shut[0], zero, s.in[0]}, s.type});
  }
  const Ordered ordered(s);
  std::vector<Argument> arguments;
  Shape shape;
  for (const View& operand : s.in) {
    const View x = ordered.packed(operand);
    shape = broadcast_shapes(shape, x.shape);
    arguments.emplace_back(x);
  }
  const std::string_view kernel = kernel_of(mapping.function, s.type.dtype);
  if (kernel == "add.out" || kernel == "sub.out") arguments.emplace_back(int64_t{1});
  if (kernel == "div.out_mode") arguments.emplace_back(std::string("trunc"));
  return ordered.finish(s.method.call(kernel, std::move(arguments), s.type.dtype, shape));
}

// Along axes

// The kernel adds one float after another, so a long sum is taken in stages, which lose fewer digits.
int64_t terms_at_once(int64_t size) {
  constexpr int64_t kMaxTerms = 128;
  for (int64_t terms = std::min(size, kMaxTerms); terms > 1; --terms) {
    if (size % terms == 0) return terms;
  }
  return size;
}

// Of [outer, terms, inner].
View reduce_middle(Method& method, Reduction kind, const View& x) {
  const Shape shape = {x.shape[0], 1, x.shape[2]};
  if (kind == Reduction::kSum)
    return method.call("sum.IntList_out", {x, Integers{1}, true, None()}, x.dtype, shape);
  if (kind == Reduction::kMaximum) return method.call("amax.out", {x, Integers{1}, true}, x.dtype, shape);
  return method.call("prod.int_out", {x, int64_t{1}, true, None()}, x.dtype, shape);
}

View as_numbers(Method& method, const View& x) { return x.dtype == kBool ? method.converted(x, kInt) : x; }

Views emit(const Reduce& reduction, const Site& s) {
  const Ordered ordered(s);
  View x = as_numbers(s.method, ordered.dense(s.in[0]));
  for (const int64_t logical : reduction.axes) {
    const int64_t axis = ordered.axis(logical);
    const int64_t inner = element_count(ShapeView(x.shape).subspan(axis + 1));
    while (x.shape[axis] > 1) {
      Shape shape = x.shape;
      const int64_t terms = terms_at_once(shape[axis]);
      shape[axis] /= terms;
      x = reduce_middle(s.method, reduction.kind, x.reshaped({x.count() / terms / inner, terms, inner}))
              .reshaped(shape);
    }
  }
  return ordered.finish(s.method.converted(x, s.type.dtype));
}

Views emit(const Scan& scan, const Site& s) {
  const int64_t last = s.type.rank() - 1;
  const auto in_scan_order = [&](const View& x) { return scan.reverse ? flipped(s.method, x, last) : x; };
  const View x = in_scan_order(s.method.dense(s.in[0]));
  return {in_scan_order(s.method.call("cumsum.out", {x, last, None()}, x.dtype, x.shape))};
}

Views emit(const ArgMax& /*argmax*/, const Site& s) {
  const View x = as_numbers(s.method, s.method.dense(s.in[0]));
  return {s.method.call("argmax.out", {x, x.rank() - 1, true}, kInt, s.type.shape)};
}

Views emit(const ArgSort& sort, const Site& s) {
  const View x = as_numbers(s.method, s.method.dense(s.in[0]));
  const Views results = {s.method.fresh(x.dtype, x.shape), s.method.fresh(kInt, x.shape)};
  s.method.calls.push_back(
      {"topk.values", {x, x.shape.back(), x.rank() - 1, sort.descending, true}, results});
  return {results[1]};
}

Views emit(const Softmax& softmax, const Site& s) {
  const View x = s.method.dense(s.in[0]);
  return {s.method.call(softmax.log ? "_log_softmax.out" : "_softmax.out", {x, x.rank() - 1, false}, kFloat,
                        x.shape)};
}

Views emit(const Gather& gather, const Site& s) {
  const View source = s.method.dense(s.in[0]);
  const View indices = s.in[1].unrepeated();
  const int64_t count = s.type.shape[gather.axis];
  if (indices.count() == count && indices.shape[gather.axis] == count) {
    const View list = s.method.packed(indices).reshaped({count});
    return {s.method.call("index_select.out", {source, gather.axis, list}, source.dtype, s.type.shape)};
  }
  return {s.method.call("gather.out", {source, gather.axis, s.method.dense(s.in[1]), false}, source.dtype,
                        s.type.shape)};
}

Views emit(const Scatter& scatter, const Site& s) {
  Method& m = s.method;
  return {m.call(scatter.add ? "scatter_add.out" : "scatter.src_out",
                 {m.dense(s.in[0]), scatter.axis, m.dense(s.in[1]), m.dense(s.in[2])}, s.type.dtype,
                 s.type.shape)};
}

}  // namespace

Views call_kernels(const Primitive& primitive, const Site& site) {
  return std::visit([&](const auto& one) { return emit(one, site); }, primitive);
}

}  // namespace redpoll::pte_writer
