#include "engine/compile/graph_passes/rewrite.h"
#include "engine/compile/passes.h"
#include "engine/graph/ops.h"

namespace redpoll::compile {
namespace {

using namespace graph;

class Patterns {
 public:
  explicit Patterns(const Graph& graph) : graph_(graph), uses_(count_uses(graph)) {}

  Values operator()(Graph& into, const Node& node, const Values& inputs) const {
    if (node.as<Gather>() != nullptr) return log_likelihood(into, node, inputs);
    if (node.as<MaxPool>() != nullptr) return pool_before_relu(into, node, inputs);
    return {};
  }

 private:
  // Cross-entropy needs one log-probability a row, and its gradient is known at once.
  Values log_likelihood(Graph& into, const Node& node, const Values& inputs) const {
    const auto* softmax = made_by<Softmax>(inputs[0]);
    if (softmax == nullptr || !softmax->log || uses_[node.inputs[0]] != 1) return {};
    if (node.as<Gather>()->axis != inputs[0].rank() - 1 || inputs[1].size(-1) != 1) return {};
    return into.add(LogLikelihood{}, {inputs[0].input(0), inputs[1]});
  }

  // The two commute. This way round the large image dies at the pool, and ReLU's gradient is of the small
  // one.
  Values pool_before_relu(Graph& into, const Node& node, const Values& inputs) const {
    const bool places_are_used = uses_[node.first + 1] > 0;
    if (places_are_used || uses_[node.inputs[0]] != 1) return {};
    const auto* view = made_by<Permute>(inputs[0]);
    if (view != nullptr && !is_sole_reader(graph_.producer(node.inputs[0]))) return {};
    const Value activation = view != nullptr ? inputs[0].input(0) : inputs[0];
    const auto* mapping = made_by<Map>(activation);
    if (mapping == nullptr || mapping->function != Function::kRelu) return {};

    const Value image = view != nullptr ? permute(activation.input(0), view->order) : activation.input(0);
    const Values pooled = into.add(node.primitive, {image});
    return {relu(pooled[0]), pooled[1]};
  }

  bool is_sole_reader(const Node& node) const { return uses_[node.inputs[0]] == 1; }

  const Graph& graph_;
  std::vector<int> uses_;
};

}  // namespace

Graph fuse_patterns(const Graph& graph) { return rewrite(graph, Patterns(graph)); }

}  // namespace redpoll::compile
