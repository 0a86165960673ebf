// A graph as a method: its inputs, state and outputs. portable.h has the calls of each node.
#include <algorithm>
#include <map>
#include <set>

#include "host/interop/pte_writer/portable.h"
#include "host/interop/pte_writer/stages.h"

namespace redpoll::pte_writer {
namespace {

using graph::Node;
using graph::Outcome;
using graph::Role;

std::vector<bool> find_read_transposed(const graph::Graph& graph) {
  std::vector<bool> found(graph.value_count());
  for (auto node = graph.nodes().rbegin(); node != graph.nodes().rend(); ++node) {
    const auto* permute = node->as<graph::Permute>();
    if (permute != nullptr && permute->order.back() != std::ssize(permute->order) - 1)
      found[node->inputs[0]] = true;
    if (node->as<graph::Reshape>() != nullptr && found[node->first]) found[node->inputs[0]] = true;
  }
  return found;
}

class Translation {
 public:
  Translation(const graph::Graph& graph, const Model& model)
      : graph_(graph),
        model_(model),
        views_(graph.value_count()),
        read_transposed_(find_read_transposed(graph)) {}

  Method run(const std::vector<graph::Input>& inputs) && {
    for (const graph::Input& input : inputs) {
      method_.inputs.push_back(method_.fresh(input.type.dtype, input.type.shape));
      inputs_.emplace(input.index, method_.inputs.back());
      claimed_.insert(method_.inputs.back().buffer);
    }
    for (const Node& node : graph_.nodes()) std::ranges::move(translate(node), views_.begin() + node.first);
    for (const Role role : {Role::kLoss, Role::kOutput}) {
      for (const Outcome& outcome : outcomes(role)) method_.outputs.push_back(result(outcome));
    }
    for (const Outcome& outcome : outcomes(Role::kGradient)) {
      method_.gradients.push_back(result(outcome));
      method_.parameters.push_back(changing_state(outcome.state));
    }
    write_back_state();
    return std::move(method_);
  }

 private:
  Views translate(const Node& node) {
    if (const auto* input = node.as<graph::Input>())
      return {method_.converted(inputs_.at(input->index), input->type.dtype)};
    if (const auto* tensor = node.as<graph::State>()) return {state(tensor->index)};
    const bool takes_any_type = node.as<graph::Cast>() != nullptr || node.as<graph::MaxUnpool>() != nullptr;
    Site site{.method = method_, .type = node.types[0], .read_transposed = read_transposed_[node.first]};
    for (const graph::ValueId input : node.inputs)
      site.in.push_back(takes_any_type ? views_[input] : typed(input));
    return call_kernels(node.primitive, site);
  }

  View typed(graph::ValueId value) { return method_.converted(views_[value], graph_.type(value).dtype); }

  View state(int32_t index) {
    const auto [entry, is_new] = states_.try_emplace(index);
    const Tensor& tensor = model_.state[index].value;
    if (is_new)
      entry->second =
          method_.add({.dtype = graph::computed_as(tensor.dtype()), .shape = tensor.shape(), .state = index});
    return entry->second;
  }

  View changing_state(int32_t index) {
    View view = state(index);
    method_.buffers[view.buffer].changes = true;
    return view;
  }

  std::vector<Outcome> outcomes(Role role) const {
    std::vector<Outcome> found = graph_.outcomes;
    std::erase_if(found, [&](const Outcome& outcome) { return outcome.role != role; });
    std::ranges::stable_sort(found, {}, &Outcome::state);
    return found;
  }

  // In a buffer of its own, since ExecuTorch's optimiser overwrites gradients and state is about to change.
  View result(const Outcome& outcome) {
    View view = method_.dense(typed(outcome.value));
    const bool is_shared = method_.buffers[view.buffer].is_stored() || !claimed_.insert(view.buffer).second;
    return is_shared ? method_.copy(view, view.dtype) : view;
  }

  // Last, when nothing reads the old values any more.
  void write_back_state() {
    std::vector<Call> writes;
    for (const Outcome& outcome : outcomes(Role::kStateUpdate))
      writes.push_back({"copy_", {changing_state(outcome.state), result(outcome), false}, {}});
    method_.calls.insert(method_.calls.end(), writes.begin(), writes.end());
  }

  const graph::Graph& graph_;
  const Model& model_;
  Method method_;
  Views views_;  // by value
  std::vector<bool> read_transposed_;
  std::map<int32_t, View> inputs_;
  std::map<int32_t, View> states_;
  std::set<int32_t> claimed_;  // the buffers of inputs and results
};

}  // namespace

Method translate(const graph::Graph& graph, const Model& model, const std::vector<graph::Input>& inputs) {
  return Translation(graph, model).run(inputs);
}

}  // namespace redpoll::pte_writer
