// What the backward pass reads of the forward pass lives through the step's peak of memory. Where it is cheap
// to make again from what lives that long anyway, it is made again, just before its reader and so in cache.
#include <algorithm>

#include "engine/compile/graph_passes/matcher.h"
#include "engine/compile/passes.h"

namespace redpoll::compile {
namespace {

using namespace graph;
using enum Function;

// Smaller tensors save too little to pay for a kernel.
constexpr int64_t kLeastElements = 8 * 1024;
// Of one formula, which joins its reader's chain. Each of its sources is one more stream from memory.
constexpr int kMostSteps = 6;
constexpr size_t kMostSources = 2;
// A product of at most this depth, such as a depthwise layer, takes about as long as a sweep or two.
constexpr int64_t kMostDepth = 32;
constexpr int64_t kLeastProductElements = 64 * 1024;

bool is_relu(const Node& node) { return applies(node, kRelu) || applies(node, kCappedRelu); }

bool is_cheap(const Node& node) {
  constexpr std::array kCheap = {kNegate, kAbs,     kRelu,    kCappedRelu, kAdd,  kSubtract,  kMultiply,
                                 kDivide, kMaximum, kMinimum, kEqual,      kLess, kLessEqual, kSelect};
  return std::ranges::any_of(kCheap, [&](Function function) { return applies(node, function); });
}

class Recomputer {
 public:
  Recomputer(const Graph& graph, ValueId loss) : graph_(graph), loss_(loss), facts_(graph.value_count()) {
    find_readers();
    for (const Node& node : graph.nodes()) {
      if (!is_late(node)) choose(node);
    }
  }

  Graph run() && {
    result_.origins = graph_.origins;
    for (const Node& node : graph_.nodes()) {
      Values inputs;
      for (const ValueId input : node.inputs)
        inputs.push_back(is_late(node) ? made_again(input) : facts_[input].first);
      const Values outputs = add(node, node.primitive, inputs);
      for (size_t i = 0; i < outputs.size(); ++i) facts_[node.first + i].first = outputs[i];
    }
    for (Outcome outcome : graph_.outcomes) {
      outcome.value = facts_[outcome.value].first.id();
      result_.outcomes.push_back(outcome);
    }
    return std::move(result_);
  }

 private:
  // A view's readers count as those of what it views.
  struct Facts {
    bool read_early = false;
    bool read_late = false;
    bool read_late_whole = false;  // by a kernel that no chain can join
    int steps = 0;                 // that make it again; 0 if it is kept
    bool multiplies = false;       // whether those include a product
    Value first;                   // in the new graph
    Value again;
  };

  bool is_late(const Node& node) const { return node.first > loss_; }

  ValueId viewed(ValueId value) const {
    while (graph_.producer(value).is_view()) value = graph_.producer(value).inputs[0];
    return value;
  }

  int64_t count_of(ValueId value) const { return element_count(graph_.type(value).shape); }

  void find_readers() {
    for (const Node& node : graph_.nodes()) {
      if (node.is_view()) continue;
      for (const ValueId input : node.inputs) {
        Facts& facts = facts_[viewed(input)];
        (is_late(node) ? facts.read_late : facts.read_early) = true;
        facts.read_late_whole |= is_late(node) && node.as<Map>() == nullptr;
      }
    }
  }

  // Its gradient keeps its input and its statistics.
  bool is_normalized(ValueId value) const {
    const Node& node = graph_.producer(value);
    return node.as<Normalize>() != nullptr && value == node.first && node.types[0].shape[1] > 1 &&
           facts_[value + 1].read_late;
  }

  void choose(const Node& node) {
    Facts& facts = facts_[node.first];
    if (!facts.read_early || !facts.read_late || count_of(node.first) < kLeastElements) return;
    if (choose_product(node) || choose_activation(node)) return;
    if (const ValueId inner = is_relu(node) ? viewed(node.inputs[0]) : node.first; is_normalized(inner)) {
      facts_[inner].steps = facts.steps = 1;
      facts.multiplies = facts_[viewed(graph_.producer(inner).inputs[0])].multiplies;
      return;
    }
    Formula formula;
    if (facts.read_late_whole || !extend(formula, node)) return;
    for (const ValueId part : formula.parts) facts_[part].steps = formula.steps;
    for (const ValueId source : formula.sources) facts.multiplies |= facts_[source].multiplies;
  }

  // Never two products in a row, or each would start a chain back to the first layer.
  bool choose_product(const Node& node) {
    const Node& sum = is_relu(node) ? graph_.producer(viewed(node.inputs[0])) : node;
    const bool adds_bias = applies(sum, kAdd) && count_of(viewed(sum.inputs[1])) < count_of(sum.first);
    const ValueId result = adds_bias ? viewed(sum.inputs[0]) : sum.first;
    const Node& product = graph_.producer(result);
    if (product.as<MatMul>() == nullptr && product.as<Conv>() == nullptr) return false;
    const Facts& source = facts_[viewed(product.inputs[0])];
    const int64_t depth = count_of(product.inputs[1]) / product.types[0].shape.back();
    if (depth > kMostDepth || count_of(result) < kLeastProductElements || !source.read_late ||
        source.multiplies)
      return false;
    for (const ValueId part : {result, sum.first, node.first}) facts_[part].steps = 1;
    facts_[node.first].multiplies = true;
    return true;
  }

  // Their gradients keep their inputs.
  bool choose_activation(const Node& node) {
    if (!applies(node, kGelu) && !applies(node, kSilu)) return false;
    const Facts& source = facts_[viewed(node.inputs[0])];
    if (!source.read_late) return false;
    facts_[node.first].steps = 1;
    facts_[node.first].multiplies = source.multiplies;
    return true;
  }

  struct Formula {
    std::vector<ValueId> parts;
    std::vector<ValueId> sources;
    int steps = 0;
  };

  bool extend(Formula& formula, const Node& node) const {
    if (!is_cheap(node) || ++formula.steps > kMostSteps) return false;
    formula.parts.push_back(node.first);
    for (const ValueId input : node.inputs) {
      const ValueId source = viewed(input);
      const Node& maker = graph_.producer(source);
      const bool is_free = maker.as<Splat>() != nullptr || count_of(source) < count_of(input);
      if (is_free || std::ranges::count(formula.sources, source) > 0) continue;
      if (!facts_[source].read_late) {
        if (!extend(formula, maker)) return false;
        continue;
      }
      formula.sources.push_back(source);
      formula.steps += facts_[source].steps;
    }
    return formula.steps <= kMostSteps && formula.sources.size() <= kMostSources;
  }

  Values add(const Node& node, const Primitive& primitive, const Values& inputs) {
    result_.current_origin = node.origin;
    return result_.add(primitive, inputs);
  }

  Value made_again(ValueId value) {
    const Node& node = graph_.producer(value);
    Facts& facts = facts_[value];
    if (is_late(node) || facts_[viewed(value)].steps == 0) return facts.first;
    if (facts.again) return facts.again;
    Values inputs;
    const auto* norm = node.as<Normalize>();
    for (const ValueId input : node.inputs) inputs.push_back(made_again(input));
    if (norm != nullptr) inputs.insert(inputs.end(), {facts_[value + 1].first, facts_[value + 2].first});
    facts.again = add(node, norm != nullptr ? Renormalize{*norm} : node.primitive, inputs)[0];
    return facts.again;
  }

  const Graph& graph_;
  ValueId loss_;
  std::vector<Facts> facts_;  // by value
  Graph result_;
};

}  // namespace

Graph recompute(const Graph& graph) {
  const auto loss = std::ranges::find(graph.outcomes, Role::kLoss, &Outcome::role);
  return loss == graph.outcomes.end() ? graph : Recomputer(graph, loss->value).run();
}

}  // namespace redpoll::compile
