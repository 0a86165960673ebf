#include <algorithm>
#include <optional>

#include "engine/compile/graph_passes/rewrite.h"
#include "engine/compile/passes.h"
#include "engine/graph/ops.h"

namespace redpoll::compile {
namespace {

using namespace graph;

// Each rule gets a node's inputs in the new graph and its type, and returns a simpler value or none.
struct Site {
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

Value simpler(const auto& /*primitive*/, const Site& /*site*/) { return {}; }

Value simpler(const Reshape& outer, const Site& site) {
  return made_by<Reshape>(site.in[0]) != nullptr ? reshape(site.in[0].input(0), outer.shape) : Value();
}

Value simpler(const Permute& outer, const Site& site) {
  const auto* inner = made_by<Permute>(site.in[0]);
  if (inner == nullptr) return {};
  Axes order;
  for (const int64_t axis : outer.order) order.push_back(inner->order[axis]);
  return permute(site.in[0].input(0), order);
}

// Stacking matrices is the same as putting their rows together, so that the two can be one node.
Value simpler(const Concat& joining, const Site& site) {
  Values matrices;
  for (const Value& part : site.in) {
    if (joining.axis != 0 || part.rank() != 3 || part.size(0) != 1 || made_by<Reshape>(part) == nullptr)
      return {};
    if (part.input(0).shape() != Shape{part.size(1), part.size(2)}) return {};
    matrices.push_back(part.input(0));
  }
  return reshape(concat(matrices, 0), site.type.shape);
}

Value simpler(const Cast& /*cast*/, const Site& site) {
  const std::optional<double> value = number(site.in[0]);
  return value ? site.filled(*value) : Value();
}

Value simpler(const Reduce& reduction, const Site& site) {
  if (reduction.kind != Reduction::kSum) return {};
  // Unpooling only moves values within an image, so a bias's gradient can sum the smaller one.
  const auto* unpool = made_by<MaxUnpool>(site.in[0]);
  if (unpool != nullptr && site.type.shape[1] * site.type.shape[2] == 1 &&
      unpool->window.height.dilation * unpool->window.width.dilation == 1) {
    Axes axes = reduction.axes;
    std::erase_if(axes, [](int64_t axis) { return axis == 1 || axis == 2; });
    axes.insert(axes.end(), {1, 2});
    return sum(site.in[0].input(0), axes);
  }
  const std::optional<double> value = number(site.in[0]);
  if (!value) return {};
  const int64_t terms = site.in[0].count() / element_count(site.type.shape);
  return site.filled(*value * static_cast<double>(terms));
}

// Floats only, and rounded as the kernels round.
Value fold(Function function, const Site& site) {
  const std::optional<double> a = number(site.in[0]);
  const std::optional<double> b = number(site.in.back());
  if (!a || !b || site.type.dtype != kFloat) return {};
  const auto x = static_cast<float>(*a);
  const auto y = static_cast<float>(*b);
  switch (function) {
    case Function::kNegate: return site.filled(-x);
    case Function::kAdd: return site.filled(x + y);
    case Function::kSubtract: return site.filled(x - y);
    case Function::kMultiply: return site.filled(x * y);
    case Function::kDivide: return site.filled(x / y);
    default: return {};
  }
}

Value simpler_select(const Site& site) {
  const Value condition = site.in[0];
  if (const std::optional<double> known = number(condition)) return site.in[*known != 0 ? 1 : 2];
  // How PyTorch's decompositions spell the gradient of ReLU.
  const bool is_gate = is_function(condition, Function::kLessEqual) && number(condition.input(1)) == 0.0 &&
                       number(site.in[1]) == 0.0 && condition.input(0).dtype() == kFloat &&
                       site.type.dtype == kFloat;
  return is_gate ? map(Function::kGate, {site.in[2], condition.input(0)}) : Value();
}

Value simpler(const Map& mapping, const Site& site) {
  if (const Value folded = fold(mapping.function, site)) return folded;
  const auto without = [&](double identity, bool on_either_side) {
    if (number(site.in[1]) == identity) return site.in[0];
    return on_either_side && number(site.in[0]) == identity ? site.in[1] : Value();
  };
  switch (mapping.function) {
    case Function::kAdd: return without(0, true);
    case Function::kSubtract: return without(0, false);
    case Function::kMultiply: return without(1, true);
    case Function::kDivide: return without(1, false);
    case Function::kSelect: return simpler_select(site);
    default: return {};
  }
}

// A convolution that sees one pixel at a time is a matrix product.
Value simpler(const Conv& conv, const Site& site) {
  const auto is_pointwise = [](const Slide& slide) {
    return slide.kernel == 1 && slide.stride == 1 && slide.padding == 0 && slide.input == slide.output;
  };
  if (conv.groups != 1 || !is_pointwise(conv.window.height) || !is_pointwise(conv.window.width)) return {};
  const auto as_matrix = [](Value x) { return reshape(x, {x.count() / x.size(3), x.size(3)}); };
  Value a = as_matrix(site.in[0]);
  Value b = as_matrix(site.in[1]);
  if (conv.pass == ConvPass::kImageGradient) b = transpose(b, 0, 1);
  if (conv.pass == ConvPass::kFilterGradient) a = transpose(a, 0, 1);
  return reshape(matmul(a, b), site.type.shape);
}

// Takes empty tensors out, so that no kernel meets one.
Values without_empty(Graph& into, const Node& node, const Values& inputs) {
  const auto is_empty = [](Value x) { return x.count() == 0; };
  if (element_count(node.types[0].shape) > 0) {
    if (std::none_of(inputs.begin(), inputs.end(), is_empty)) return {};
    if (node.as<Scatter>() != nullptr && is_empty(inputs[1])) return {inputs[0]};
    if (node.as<Concat>() != nullptr) return {};
    require(node.as<Gather>() == nullptr && node.as<LogLikelihood>() == nullptr,
            "cannot index an empty tensor");
  }
  const auto* reduction = node.as<Reduce>();
  const double identity = reduction != nullptr && reduction->kind != Reduction::kSum ? 1 : 0;
  Values outputs;
  for (const Type& type : node.types) outputs.push_back(splat(into, identity, type));
  return outputs;
}

Values simplify_node(Graph& into, const Node& node, const Values& inputs) {
  if (inputs.empty() && node.as<Uniform>() == nullptr) return {};
  if (Values outputs = without_empty(into, node, inputs); !outputs.empty()) return outputs;
  if (inputs.empty()) return {};
  const Site site{inputs, node.types[0]};
  if (const std::optional<double> value = number(inputs[0]); value && node.is_view()) {
    return {site.filled(*value)};
  }
  const Value result =
      std::visit([&](const auto& primitive) { return simpler(primitive, site); }, node.primitive);
  return result ? Values{result} : Values();
}

}  // namespace

Graph simplify(const Graph& graph) { return rewrite(graph, simplify_node); }

}  // namespace redpoll::compile
