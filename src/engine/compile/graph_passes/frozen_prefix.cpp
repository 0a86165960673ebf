// Follows the examples through the graph, axis by axis. Whatever this cannot prove to be per example, such as
// a batch norm in training mode, ends the prefix.
#include "engine/compile/graph_passes/frozen_prefix.h"

#include <algorithm>
#include <set>

#include "engine/compile/graph_passes/rewrite.h"
#include "engine/compile/passes.h"
#include "engine/graph/ops.h"

namespace redpoll::compile {
namespace {

using namespace graph;

// The prefix must have this share of the forward pass's arithmetic, and this much for each example.
constexpr double kMinPrefixShare = 0.2;
constexpr double kMinPrefixMultiplyAdds = 100'000;

struct Dependence {
  enum Kind : uint8_t {
    kFixed,       // on no input and on nothing that changes
    kPerExample,  // each example has an equal, consecutive share of `axis`, which depends on it alone
    kOther,
  };
  Kind kind = kOther;
  int64_t axis = 0;
  uint32_t uniform_axes = 0;  // of a fixed value: a bit for each axis along which it does not vary
  bool follows_product = false;

  bool is_uniform_along(int64_t one) const { return (uniform_axes >> one & 1U) != 0; }
};

int64_t count_before(const Shape& shape, int64_t axis) {
  return element_count(ShapeView(shape).first(static_cast<size_t>(axis)));
}

double multiply_adds(const Graph& graph, const Node& node) {
  const auto results = static_cast<double>(element_count(node.types[0].shape));
  if (node.is<MatMul>()) return results * static_cast<double>(graph.type(node.inputs[0]).shape.back());
  return node.is<Conv>() ? results * static_cast<double>(count_before(graph.type(node.inputs[1]).shape, 3))
                         : 0;
}

class ExampleTracker {
 public:
  ExampleTracker(const Graph& graph, int64_t examples)
      : graph_(graph), examples_(examples), of_(graph.value_count()) {
    for (const Outcome& outcome : graph.outcomes) {
      if (outcome.role == Role::kStateUpdate) written_.insert(outcome.state);
    }
    for (const Node& node : graph.nodes()) {
      of_[node.first] = follow(node);
      // A further output may have other axes.
      for (size_t i = 1; i < node.types.size(); ++i) {
        if (of_[node.first].kind == Dependence::kFixed) of_[node.first + i].kind = Dependence::kFixed;
      }
    }
  }

  const Dependence& of(ValueId value) const { return of_[value]; }

 private:
  Dependence follow(const Node& node) const {
    const Shape& shape = node.types[0].shape;
    if (node.is<Input>())
      return !shape.empty() && shape[0] == examples_ ? Dependence{Dependence::kPerExample} : Dependence();
    const auto* state = node.as<State>();
    if (node.is<Uniform>() || (state != nullptr && (state->trainable || written_.contains(state->index))))
      return {};
    Dependence result{.kind = Dependence::kFixed, .follows_product = node.is<MatMul, Conv>()};
    std::optional<size_t> lead;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const Dependence& input = of_[node.inputs[i]];
      if (input.kind == Dependence::kOther) return {};
      if (input.kind != Dependence::kPerExample) continue;
      if (lead && input.axis != of_[node.inputs[*lead]].axis) return {};
      lead = lead.value_or(i);
      result.follows_product |= input.follows_product;
    }
    if (!lead) return {.kind = Dependence::kFixed, .uniform_axes = uniform_axes(node)};
    const std::optional<int64_t> axis = axis_after(node, *lead);
    if (!axis) return {};
    result.kind = Dependence::kPerExample;
    result.axis = *axis;
    return result;
  }

  uint32_t uniform_axes(const Node& node) const {
    const Shape& shape = node.types[0].shape;
    uint32_t axes = 0;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      const auto is_uniform = [&](ValueId input) { return of_[input].is_uniform_along(axis); };
      bool uniform = shape[axis] == 1 || node.is<Splat>();
      if (node.is<Broadcast, Slice, Map, Cast, Detach, Reduce>())
        uniform |= std::ranges::all_of(node.inputs, is_uniform);
      if (const auto* order = node.as<Permute>())
        uniform |= of_[node.inputs[0]].is_uniform_along(order->order[axis]);
      if (node.is<Reshape>() && axis == 0 && graph_.type(node.inputs[0]).rank() > 0)
        uniform |= is_uniform(node.inputs[0]) && graph_.type(node.inputs[0]).shape[0] % shape[0] == 0;
      axes |= uint32_t{uniform} << axis;
    }
    return axes;
  }

  // The examples' axis in the result, given the first input that has one.
  std::optional<int64_t> axis_after(const Node& node, size_t lead) const {
    const int64_t axis = of_[node.inputs[lead]].axis;
    const Shape& before = graph_.type(node.inputs[lead]).shape;
    const Shape& after = node.types[0].shape;
    const auto is_fixed = [&](ValueId input) { return of_[input].kind == Dependence::kFixed; };
    const bool is_aligned = std::ranges::all_of(
        node.inputs, [&](ValueId input) { return !is_fixed(input) || of_[input].is_uniform_along(axis); });
    const bool has_fixed_weights =
        lead == 0 && std::all_of(node.inputs.begin() + 1, node.inputs.end(), is_fixed);
    const auto kept_if = [&](bool holds) { return holds ? std::optional(axis) : std::nullopt; };

    if (const auto* order = node.as<Permute>())
      return std::ranges::find(order->order, axis) - order->order.begin();
    if (node.is<Reshape>()) {
      for (int64_t one = 0; one < std::ssize(after); ++one) {
        if (count_before(after, one) == count_before(before, axis) && after[one] % examples_ == 0) return one;
      }
      return {};
    }
    if (node.is<Broadcast, Map, Cast, Detach>()) return kept_if(is_aligned);
    if (node.is<Reduce>()) return kept_if(after[axis] == before[axis]);
    if (const auto* part = node.as<Slice>()) return kept_if(part->range.axis != axis);
    if (const auto* padded = node.as<Spread>()) return kept_if(padded->range.axis != axis);
    if (const auto* joined = node.as<Concat>()) return kept_if(joined->axis != axis && is_aligned);
    if (const auto* lookup = node.as<Gather>()) return kept_if(lookup->axis == axis ? lead == 1 : is_aligned);
    if (node.is<Softmax, Scan, ArgMax, ArgSort>()) return kept_if(axis + 1 < std::ssize(before));
    if (node.is<MatMul>())
      return kept_if(axis + 2 < std::ssize(before) ? is_aligned
                                                   : axis + 2 == std::ssize(before) && has_fixed_weights);
    const auto* conv = node.as<Conv>();
    const bool takes_images =
        node.is<MaxPool, Normalize>() || (conv != nullptr && conv->pass != ConvPass::kFilterGradient);
    return kept_if(takes_images && axis == 0 && has_fixed_weights);
  }

  const Graph& graph_;
  int64_t examples_;
  std::set<int32_t> written_;
  std::vector<Dependence> of_;  // by value
};

}  // namespace

std::optional<PrefixSplit> split_frozen_prefix(const Graph& forward, int64_t examples, int32_t first_input) {
  if (examples < 2) return {};  // any axis of size 1 could be taken for theirs
  const Graph graph = prune(simplify(forward));
  const ExampleTracker tracker(graph, examples);
  std::set<ValueId> edge;
  const auto add_to_edge = [&](ValueId value) {
    while (graph.producer(value).is_view()) value = graph.producer(value).inputs[0];
    const Dependence& one = tracker.of(value);
    if (one.kind == Dependence::kPerExample && one.follows_product) edge.insert(value);
  };
  double in_prefix = 0;
  double in_all = 0;
  for (const Node& node : graph.nodes()) {
    in_all += multiply_adds(graph, node);
    if (tracker.of(node.first).kind == Dependence::kPerExample) in_prefix += multiply_adds(graph, node);
    if (tracker.of(node.first).kind == Dependence::kOther) std::ranges::for_each(node.inputs, add_to_edge);
  }
  if (edge.empty() ||
      in_prefix < std::max(kMinPrefixShare * in_all, kMinPrefixMultiplyAdds * static_cast<double>(examples)))
    return {};

  PrefixSplit split{.prefix = graph};
  split.prefix.outcomes.clear();
  for (const ValueId value : edge)
    split.prefix.outcomes.push_back(
        {Role::kOutput, move_axis(Value(split.prefix, value), tracker.of(value).axis, 0).id()});
  split.rest = rewrite(graph, [&](Graph& into, const Node& node, const Values& inputs) {
    if (!edge.contains(node.first)) return Values();
    const auto index = static_cast<int32_t>(std::distance(edge.begin(), edge.find(node.first)));
    const Type& type = split.prefix.type(split.prefix.outcomes[index].value);
    Values outputs = into.add(node.primitive, inputs);
    outputs[0] = move_axis(into.add_one(Input{first_input + index, "the frozen prefix", type}), 0,
                           tracker.of(node.first).axis);
    return outputs;
  });
  return split;
}

}  // namespace redpoll::compile
