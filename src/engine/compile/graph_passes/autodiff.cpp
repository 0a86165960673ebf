// Reverse-mode automatic differentiation. It walks the nodes backwards from the loss, asks each primitive for
// its gradient rule, and appends the results to the same graph:
//
//   y = matmul(x, w); loss = sum(y)   adds   dy = broadcast(1); dw = matmul(x', dy)
//
// The passes that correct and clip the gradients are here too.
#include <algorithm>

#include "engine/compile/passes.h"
#include "engine/graph/ops.h"

namespace redpoll::compile {
namespace {

using namespace graph;

// Activity analysis: marks the floats that depend on a trainable state. No other value gets a gradient, so
// the backward graph stops at the lowest trainable weight.
std::vector<bool> find_active(const Graph& graph) {
  std::vector<bool> active(graph.value_count());
  for (const Node& node : graph.nodes()) {
    if (node.types[0].dtype != kFloat || node.is<Detach>()) continue;
    const State* state = node.as<State>();
    active[node.first] = state != nullptr
                             ? state->trainable
                             : std::ranges::any_of(node.inputs, [&](ValueId input) { return active[input]; });
  }
  return active;
}

// Sums the gradient of one value over its consumers.
class GradientSum {
 public:
  void add(Value term) {
    const Spread* spread = made_by<Spread>(term);
    if (spread != nullptr && spread->range.step == 1 && (pieces_.empty() || spread->range.axis == axis_)) {
      axis_ = spread->range.axis;
      pieces_.push_back(term);
    } else {
      accumulate(sum_, term);
    }
  }

  Value finish() {
    const auto start_of = [](Value piece) { return made_by<Spread>(piece)->range.start; };
    std::stable_sort(pieces_.begin(), pieces_.end(),
                     [&](Value a, Value b) { return start_of(a) < start_of(b); });
    while (!pieces_.empty()) accumulate(sum_, join_disjoint_pieces());
    return sum_;
  }

 private:
  // Slices that tile an axis, such as the time steps of a sequence, get one concatenation: adding them one by
  // one at full size would take time quadratic in their number.
  Value join_disjoint_pieces() {
    Graph& graph = pieces_[0].graph();
    const Type whole = pieces_[0].type();
    Values parts;
    Values overlapping;
    int64_t end = 0;
    const auto fill_to = [&](int64_t start) {
      if (start > end) parts.push_back(splat(graph, 0, resized(whole, axis_, start - end)));
    };
    for (const Value& piece : pieces_) {
      const Range& range = made_by<Spread>(piece)->range;
      if (range.start < end) {
        overlapping.push_back(piece);
        continue;
      }
      fill_to(range.start);
      parts.push_back(piece.input(0));
      end = range.start + range.count;
    }
    fill_to(whole.shape[axis_]);
    pieces_ = overlapping;
    return concat(parts, axis_);
  }

  Value sum_;
  Values pieces_;  // gradients of slices along `axis_`
  int64_t axis_ = 0;
};

Backward backward_of(Graph& graph, const Node& node, Value gradient) {
  Backward pass{.output = Value(graph, node.first), .gradient = gradient};
  for (const ValueId input : node.inputs) pass.inputs.emplace_back(graph, input);
  for (ValueId i = 1; i < std::ssize(node.types); ++i) pass.extras.emplace_back(graph, node.first + i);
  return pass;
}

std::vector<Outcome*> gradient_outcomes(Graph& graph) {
  std::vector<Outcome*> found;
  for (Outcome& outcome : graph.outcomes) {
    if (outcome.role == Role::kGradient) found.push_back(&outcome);
  }
  return found;
}

}  // namespace

void add_gradients(Graph& graph) {
  const auto loss = std::ranges::find(graph.outcomes, Role::kLoss, &Outcome::role);
  RP_CHECK(loss != graph.outcomes.end());
  const std::vector<bool> active = find_active(graph);
  require(active[loss->value], "the loss does not depend on any trainable parameter");
  const size_t forward_nodes = graph.nodes().size();
  std::vector<GradientSum> totals(graph.value_count());
  totals[loss->value].add(splat(graph, 1, {kFloat, {}}));

  for (size_t index = forward_nodes; index-- > 0;) {
    const Node& node = graph.nodes()[index];
    if (node.origin != 0) graph.current_origin = node.origin;
    const Value gradient = totals[node.first].finish();
    if (!gradient) continue;
    if (const State* state = node.as<State>()) {
      graph.outcomes.push_back({Role::kGradient, gradient.id(), state->index});
      continue;
    }
    const std::optional<Values> terms = differentiate(node.primitive, backward_of(graph, node, gradient));
    if (!terms) refuse(graph.origins[node.origin], ": ", name_of(node.primitive), " has no gradient");
    for (size_t i = 0; i < terms->size(); ++i) {
      if ((*terms)[i] && active[node.inputs[i]]) totals[node.inputs[i]].add((*terms)[i]);
    }
  }
}

void correct_gradients(Graph& graph, const GradientCorrection& correction, int32_t first_reference) {
  graph.current_origin = 0;
  for (Outcome* outcome : gradient_outcomes(graph)) {
    const Value gradient(graph, outcome->value);
    const Value weight = graph.add_one(State{outcome->state, "weight", gradient.type(), /*trainable=*/true});
    const Value reference =
        graph.add_one(State{first_reference + outcome->state, "reference", gradient.type()});
    outcome->value = correction.formula(gradient, weight, reference, correction.strength).id();
  }
}

void clip_gradients(Graph& graph, double max_norm) {
  constexpr double kGuard = 1e-6;  // PyTorch's
  graph.current_origin = 0;
  Value squares = splat(graph, 0, {kFloat, {}});
  for (const Outcome* outcome : gradient_outcomes(graph)) {
    const Value gradient(graph, outcome->value);
    squares = squares + sum_all(gradient * gradient);
  }
  const Value scale = minimum(max_norm / (sqrt(squares) + kGuard), 1);
  for (Outcome* outcome : gradient_outcomes(graph))
    outcome->value = (Value(graph, outcome->value) * scale).id();
}

}  // namespace redpoll::compile
