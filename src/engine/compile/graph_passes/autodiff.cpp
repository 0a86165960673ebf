#include <algorithm>

#include "engine/compile/passes.h"
#include "engine/graph/ops.h"

namespace redpoll::compile {
namespace {

using namespace graph;

// The floats that depend on a trainable state. No gradient is sought for any other value, which is what
// prunes the backward graph below the lowest trainable weight.
std::vector<bool> find_active(const Graph& graph) {
  std::vector<bool> active(graph.value_count());
  for (const Node& node : graph.nodes()) {
    if (node.types[0].dtype != kFloat || node.as<Detach>() != nullptr) continue;
    const State* state = node.as<State>();
    active[node.first] = state != nullptr ? state->trainable
                                          : std::any_of(node.inputs.begin(), node.inputs.end(),
                                                        [&](ValueId input) { return active[input]; });
  }
  return active;
}

// The gradient of one value, summed over its readers.
class Total {
 public:
  void add(Value term) {
    const Spread* spread = made_by<Spread>(term);
    if (spread != nullptr && spread->range.step == 1 && (pieces_.empty() || spread->range.axis == axis_)) {
      axis_ = spread->range.axis;
      pieces_.push_back(term);
    } else {
      sum_ = sum_ ? sum_ + term : term;
    }
  }

  Value finish() {
    const auto start_of = [](Value piece) { return made_by<Spread>(piece)->range.start; };
    std::stable_sort(pieces_.begin(), pieces_.end(),
                     [&](Value a, Value b) { return start_of(a) < start_of(b); });
    while (!pieces_.empty()) {
      const Value joined = join_disjoint_pieces();
      sum_ = sum_ ? sum_ + joined : joined;
    }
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
  Backward pass{{}, Value(graph, node.first), gradient, {}};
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
  const auto loss = std::find_if(graph.outcomes.begin(), graph.outcomes.end(),
                                 [](const Outcome& outcome) { return outcome.role == Role::kLoss; });
  RP_CHECK(loss != graph.outcomes.end());
  const std::vector<bool> active = find_active(graph);
  require(active[loss->value], "the loss does not depend on any trainable parameter");
  const size_t forward_nodes = graph.nodes().size();
  std::vector<Total> totals(graph.value_count());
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
    const Value weight = graph.add_one(State{outcome->state, "weight", gradient.type(), true});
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
