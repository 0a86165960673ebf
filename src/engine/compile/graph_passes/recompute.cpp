// Rematerialisation. A forward value that the backward pass reads is live through the step's peak of memory.
// Where it is cheap to compute from values that are live that long anyway, the backward pass recomputes it
// just before its consumer:
//
//   y = relu(normalize(x)) ... dw = matmul(y', dz)
//   ->  dw = matmul(relu(renormalize(x, mean, variance))', dz)
//
// The candidates are normalised activations, products of small depth, GELU, SiLU and short elementwise
// formulas.
#include <algorithm>
#include <array>

#include "engine/compile/graph_passes/rewrite.h"
#include "engine/compile/passes.h"

namespace redpoll::compile {
namespace {

using namespace graph;
using enum Function;

// Smaller tensors save too little to pay for a kernel.
constexpr int64_t kMinElements = 8 * 1024;
// Limits on one elementwise formula, which is fused into its consumer's chain. Each of its sources is one
// more stream from memory.
constexpr int kMaxSteps = 6;
constexpr size_t kMaxSources = 2;
// A product of at most this depth (K), such as a depthwise layer, takes about as long as one or two passes
// over memory.
constexpr int64_t kMaxDepth = 32;
constexpr int64_t kMinProductElements = 64 * 1024;

bool is_relu(const Node& node) { return applies(node, kRelu) || applies(node, kCappedRelu); }

bool is_cheap(const Node& node) {
  constexpr std::array kCheap = {kNegate, kAbs,     kRelu,    kCappedRelu, kAdd,  kSubtract,  kMultiply,
                                 kDivide, kMaximum, kMinimum, kEqual,      kLess, kLessEqual, kSelect};
  return std::ranges::any_of(kCheap, [&](Function function) { return applies(node, function); });
}

class Recomputer {
 public:
  Recomputer(const Graph& graph, ValueId loss) : graph_(graph), loss_(loss), info_(graph.value_count()) {
    find_readers();
    for (const Node& node : graph.nodes()) {
      if (!is_backward(node)) choose(node);
    }
  }

  Graph run() && {
    result_.origins = graph_.origins;
    for (const Node& node : graph_.nodes()) {
      Values inputs;
      for (const ValueId input : node.inputs)
        inputs.push_back(is_backward(node) ? recomputed(input) : info_[input].original);
      const Values outputs = add(node, node.primitive, inputs);
      for (size_t i = 0; i < outputs.size(); ++i) info_[node.first + i].original = outputs[i];
    }
    for (Outcome outcome : graph_.outcomes) {
      outcome.value = info_[outcome.value].original.id();
      result_.outcomes.push_back(outcome);
    }
    return std::move(result_);
  }

 private:
  // What is known of a value. The consumers of a view count as consumers of its source.
  struct ValueInfo {
    bool read_forward = false;
    bool read_backward = false;
    bool read_unfused = false;  // by a kernel that is not elementwise
    int steps = 0;              // operations that recompute it; 0 if it is kept
    bool has_product = false;   // whether those include a product
    Value original;             // these two are in the new graph
    Value duplicate;
  };

  bool is_backward(const Node& node) const { return node.first > loss_; }

  ValueId base_of(ValueId value) const {
    while (graph_.producer(value).is_view()) value = graph_.producer(value).inputs[0];
    return value;
  }

  int64_t count_of(ValueId value) const { return element_count(graph_.type(value).shape); }

  void find_readers() {
    for (const Node& node : graph_.nodes()) {
      if (node.is_view()) continue;
      for (const ValueId input : node.inputs) {
        ValueInfo& info = info_[base_of(input)];
        (is_backward(node) ? info.read_backward : info.read_forward) = true;
        info.read_unfused |= is_backward(node) && !node.is<Map>();
      }
    }
  }

  // Whether it is the result of a normalisation whose gradient keeps the input and the statistics live
  // anyway.
  bool is_normalized(ValueId value) const {
    const Node& node = graph_.producer(value);
    return node.is<Normalize>() && value == node.first && node.types[0].shape[1] > 1 &&
           info_[value + 1].read_backward;
  }

  // Decides whether a forward node's result is recomputed.
  void choose(const Node& node) {
    ValueInfo& info = info_[node.first];
    if (!info.read_forward || !info.read_backward || count_of(node.first) < kMinElements) return;
    if (choose_product(node) || choose_activation(node)) return;
    if (const ValueId inner = is_relu(node) ? base_of(node.inputs[0]) : node.first; is_normalized(inner)) {
      info_[inner].steps = info.steps = 1;
      info.has_product = info_[base_of(graph_.producer(inner).inputs[0])].has_product;
      return;
    }
    Formula formula;
    if (info.read_unfused || !extend(formula, node)) return;
    for (const ValueId part : formula.parts) info_[part].steps = formula.steps;
    for (const ValueId source : formula.sources) info.has_product |= info_[source].has_product;
  }

  // Never recomputes two products in a row, or each would start a chain back to the first layer.
  bool choose_product(const Node& node) {
    const Node& sum = is_relu(node) ? graph_.producer(base_of(node.inputs[0])) : node;
    const bool adds_bias = applies(sum, kAdd) && count_of(base_of(sum.inputs[1])) < count_of(sum.first);
    const ValueId result = adds_bias ? base_of(sum.inputs[0]) : sum.first;
    const Node& product = graph_.producer(result);
    if (!product.is<MatMul, Conv>()) return false;
    const ValueInfo& source = info_[base_of(product.inputs[0])];
    const int64_t depth = count_of(product.inputs[1]) / product.types[0].shape.back();
    if (depth > kMaxDepth || count_of(result) < kMinProductElements || !source.read_backward ||
        source.has_product)
      return false;
    for (const ValueId part : {result, sum.first, node.first}) info_[part].steps = 1;
    info_[node.first].has_product = true;
    return true;
  }

  // The gradients of GELU and SiLU keep their inputs live anyway.
  bool choose_activation(const Node& node) {
    if (!applies(node, kGelu) && !applies(node, kSilu)) return false;
    const ValueInfo& source = info_[base_of(node.inputs[0])];
    if (!source.read_backward) return false;
    info_[node.first].steps = 1;
    info_[node.first].has_product = source.has_product;
    return true;
  }

  struct Formula {
    std::vector<ValueId> parts;
    std::vector<ValueId> sources;
    int steps = 0;
  };

  // Adds the node to the formula, with all that it needs that is not live anyway. False if that gets too
  // costly.
  bool extend(Formula& formula, const Node& node) const {
    if (!is_cheap(node) || ++formula.steps > kMaxSteps) return false;
    formula.parts.push_back(node.first);
    for (const ValueId input : node.inputs) {
      const ValueId source = base_of(input);
      const Node& producer = graph_.producer(source);
      const bool is_free = producer.is<Splat>() || count_of(source) < count_of(input);
      if (is_free || std::ranges::count(formula.sources, source) > 0) continue;
      if (!info_[source].read_backward) {
        if (!extend(formula, producer)) return false;
        continue;
      }
      formula.sources.push_back(source);
      formula.steps += info_[source].steps;
    }
    return formula.steps <= kMaxSteps && formula.sources.size() <= kMaxSources;
  }

  Values add(const Node& node, const Primitive& primitive, const Values& inputs) {
    result_.current_origin = node.origin;
    return result_.add(primitive, inputs);
  }

  // What the backward pass reads for a value: null if that is a duplicate which is yet to be made.
  Value for_backward(ValueId value) const {
    const bool is_kept = is_backward(graph_.producer(value)) || info_[base_of(value)].steps == 0;
    return is_kept ? info_[value].original : info_[value].duplicate;
  }

  void duplicate(ValueId value) {
    const Node& node = graph_.producer(value);
    Values inputs = map_each(node.inputs, [&](ValueId input) { return for_backward(input); });
    const auto* norm = node.as<Normalize>();
    if (norm != nullptr) inputs.insert(inputs.end(), {info_[value + 1].original, info_[value + 2].original});
    info_[value].duplicate = add(node, norm != nullptr ? Renormalize{*norm} : node.primitive, inputs)[0];
  }

  // Depth first, and without recursion, since a chain of activations may be of any length.
  Value recomputed(ValueId value) {
    const auto is_missing = [&](ValueId input) { return !for_backward(input); };
    for (std::vector<ValueId> path = {value}; is_missing(value);) {
      const std::vector<ValueId>& inputs = graph_.producer(path.back()).inputs;
      if (const auto input = std::ranges::find_if(inputs, is_missing); input != inputs.end()) {
        path.push_back(*input);
      } else {
        duplicate(path.back());
        path.pop_back();
      }
    }
    return for_backward(value);
  }

  const Graph& graph_;
  ValueId loss_;
  std::vector<ValueInfo> info_;  // by value
  Graph result_;
};

}  // namespace

Graph recompute(const Graph& graph) {
  const auto loss = std::ranges::find(graph.outcomes, Role::kLoss, &Outcome::role);
  return loss == graph.outcomes.end() ? graph : Recomputer(graph, loss->value).run();
}

}  // namespace redpoll::compile
