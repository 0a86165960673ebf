// Algebraic simplification and constant folding, one node at a time:
//
//   permute(permute(x))  ->  one permutation, or x       x * 1, x + 0  ->  x
//   splat(2) * splat(3)  ->  splat(6)                    a 1 x 1 convolution  ->  matmul
//
// It also removes empty tensors, so that no kernel meets one.
#include <algorithm>
#include <optional>

#include "engine/compile/graph_passes/rewrite.h"
#include "engine/compile/passes.h"
#include "engine/graph/ops.h"

namespace redpoll::compile {
namespace {

using namespace graph;

// A node's inputs in the new graph, and its type. Each overload of `simpler` returns a simpler value for it,
// or none.
struct NodeArgs {
  const Values& in;
  const Type& type;

  Value filled(double value) const { return splat(in[0].graph(), value, type); }
};

std::optional<double> number(Value x) {
  const auto* splat = made_by<Splat>(x);
  return splat != nullptr ? std::optional(splat->value) : std::nullopt;
}

bool is_function(Value x, Function function) {
  const auto* map = made_by<Map>(x);
  return map != nullptr && map->function == function;
}

Value simpler(const auto& /*primitive*/, const NodeArgs& /*args*/) { return {}; }

Value simpler(const Reshape& outer, const NodeArgs& args) {
  return made_by<Reshape>(args.in[0]) != nullptr ? reshape(args.in[0].input(0), outer.shape) : Value();
}

Value simpler(const Permute& outer, const NodeArgs& args) {
  const auto* inner = made_by<Permute>(args.in[0]);
  return inner != nullptr ? permute(args.in[0].input(0), reordered(inner->order, outer.order)) : Value();
}

// stack(matrices) becomes a reshape of concat(matrices), so that it merges with an equal concatenation.
Value simpler(const Concat& joining, const NodeArgs& args) {
  Values matrices;
  for (const Value& part : args.in) {
    if (joining.axis != 0 || part.rank() != 3 || part.size(0) != 1 || made_by<Reshape>(part) == nullptr)
      return {};
    if (part.input(0).shape() != Shape{part.size(1), part.size(2)}) return {};
    matrices.push_back(part.input(0));
  }
  return reshape(concat(matrices, 0), args.type.shape);
}

Value simpler(const Cast& /*cast*/, const NodeArgs& args) {
  const std::optional<double> value = number(args.in[0]);
  return value ? args.filled(*value) : Value();
}

Value simpler(const Reduce& reduction, const NodeArgs& args) {
  if (reduction.kind != Reduction::kSum) return {};
  // Unpooling only moves values within an image, so a bias's gradient can sum the smaller one.
  const auto* unpool = made_by<MaxUnpool>(args.in[0]);
  if (unpool != nullptr && args.type.shape[1] * args.type.shape[2] == 1 &&
      unpool->window.height.dilation * unpool->window.width.dilation == 1) {
    Axes axes = reduction.axes;
    std::erase_if(axes, [](int64_t axis) { return axis == 1 || axis == 2; });
    axes.insert(axes.end(), {1, 2});
    return sum(args.in[0].input(0), axes);
  }
  const std::optional<double> value = number(args.in[0]);
  if (!value) return {};
  const int64_t terms = args.in[0].count() / element_count(args.type.shape);
  return args.filled(*value * static_cast<double>(terms));
}

// Constant folding, of floats only, and rounded as the kernels round.
Value fold(Function function, const NodeArgs& args) {
  const std::optional<double> a = number(args.in[0]);
  const std::optional<double> b = number(args.in.back());
  if (!a || !b || args.type.dtype != kFloat) return {};
  const auto x = static_cast<float>(*a);
  const auto y = static_cast<float>(*b);
  switch (function) {
    case Function::kNegate: return args.filled(-x);
    case Function::kAdd: return args.filled(x + y);
    case Function::kSubtract: return args.filled(x - y);
    case Function::kMultiply: return args.filled(x * y);
    case Function::kDivide: return args.filled(x / y);
    default: return {};
  }
}

Value simpler_select(const NodeArgs& args) {
  const Value condition = args.in[0];
  if (const std::optional<double> known = number(condition)) return args.in[*known != 0 ? 1 : 2];
  // How PyTorch's decompositions spell the gradient of ReLU.
  const bool is_gate = is_function(condition, Function::kLessEqual) && number(condition.input(1)) == 0.0 &&
                       number(args.in[1]) == 0.0 && condition.input(0).dtype() == kFloat &&
                       args.type.dtype == kFloat;
  return is_gate ? map(Function::kGate, {args.in[2], condition.input(0)}) : Value();
}

Value simpler(const Map& mapping, const NodeArgs& args) {
  if (const Value folded = fold(mapping.function, args)) return folded;
  const auto without = [&](double identity, bool on_either_side) {
    if (number(args.in[1]) == identity) return args.in[0];
    return on_either_side && number(args.in[0]) == identity ? args.in[1] : Value();
  };
  switch (mapping.function) {
    case Function::kAdd: return without(0, true);
    case Function::kSubtract: return without(0, false);
    case Function::kMultiply: return without(1, true);
    case Function::kDivide: return without(1, false);
    case Function::kSelect: return simpler_select(args);
    default: return {};
  }
}

// A 1 x 1 convolution is a matrix product.
Value simpler(const Conv& conv, const NodeArgs& args) {
  const auto is_pointwise = [](const Slide& slide) {
    return slide.kernel == 1 && slide.stride == 1 && slide.padding == 0 && slide.input == slide.output;
  };
  if (conv.groups != 1 || !is_pointwise(conv.window.height) || !is_pointwise(conv.window.width)) return {};
  const auto as_matrix = [](Value x) { return reshape(x, {x.count() / x.size(3), x.size(3)}); };
  Value a = as_matrix(args.in[0]);
  Value b = as_matrix(args.in[1]);
  if (conv.pass == ConvPass::kImageGradient) b = transpose(b, 0, 1);
  if (conv.pass == ConvPass::kFilterGradient) a = transpose(a, 0, 1);
  return reshape(matmul(a, b), args.type.shape);
}

// Replaces a node with an empty input or output by a splat.
Values without_empty(Graph& into, const Node& node, const Values& inputs) {
  const auto is_empty = [](Value x) { return x.count() == 0; };
  if (element_count(node.types[0].shape) > 0) {
    if (std::ranges::none_of(inputs, is_empty)) return {};
    if (node.is<Scatter>() && is_empty(inputs[1])) return {inputs[0]};
    if (node.is<Concat>()) return {};
    require(!node.is<Gather, LogLikelihood>(), "cannot index an empty tensor");
  }
  const auto* reduction = node.as<Reduce>();
  const double identity = reduction != nullptr && reduction->kind != Reduction::kSum ? 1 : 0;
  return map_each(node.types, [&](const Type& type) { return splat(into, identity, type); });
}

Values simplify_node(Graph& into, const Node& node, const Values& inputs) {
  if (inputs.empty() && !node.is<Uniform>()) return {};
  if (Values outputs = without_empty(into, node, inputs); !outputs.empty()) return outputs;
  if (inputs.empty()) return {};
  const NodeArgs args{inputs, node.types[0]};
  if (const std::optional<double> value = number(inputs[0]); value && node.is_view()) {
    return {args.filled(*value)};
  }
  const Value result =
      std::visit([&](const auto& primitive) { return simpler(primitive, args); }, node.primitive);
  return result ? Values{result} : Values();
}

}  // namespace

Graph simplify(const Graph& graph) { return rewrite(graph, simplify_node); }

}  // namespace redpoll::compile
