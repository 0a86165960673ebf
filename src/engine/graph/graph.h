// The intermediate representation (IR): a list of nodes in topological order, each a primitive over concrete
// shapes. Every value is defined once and never changes. It is never stored.
#pragma once

#include <deque>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "engine/graph/primitives/attention.h"
#include "engine/graph/primitives/elementwise.h"
#include "engine/graph/primitives/frozen.h"
#include "engine/graph/primitives/indexing.h"
#include "engine/graph/primitives/leaves.h"
#include "engine/graph/primitives/normalization.h"
#include "engine/graph/primitives/products.h"
#include "engine/graph/primitives/reductions.h"
#include "engine/graph/primitives/views.h"

namespace redpoll::graph {

using Primitive = std::variant<Input, State, Constant, Splat, Uniform,                             //
                               Reshape, Permute, Broadcast, Slice, Spread, Concat, Detach,         //
                               Map, Cast, Reduce, Scan, ArgMax, ArgSort, Gather, Scatter,          //
                               MatMul, Conv, MaxPool, MaxUnpool,                                   //
                               Normalize, Renormalize, NormalizeGradient, Softmax, LogLikelihood,  //
                               Attention, AttentionGradient, Rotary,                               //
                               FrozenProduct, FrozenRows, FrozenLikelihood>;

std::string_view name_of(const Primitive& primitive);
std::string attributes_of(const Primitive& primitive);
Types infer(const Primitive& primitive, const Types& inputs);
/// The gradient of each input (the vector-Jacobian product); nothing if the primitive has no derivative.
std::optional<Values> differentiate(const Primitive& primitive, const Backward& pass);

struct Node {
  Primitive primitive;
  std::vector<ValueId> inputs;
  Types types;                  // of its outputs
  ValueId first = 0;            // its outputs are numbered from here
  int32_t origin = 0;           // in `Graph::origins`
  int32_t selection_depth = 0;  // how many selections in a row end with this node

  template <class P>
  const P* as() const {
    return std::get_if<P>(&primitive);
  }
  template <class... Kinds>
  bool is() const {
    return (std::holds_alternative<Kinds>(primitive) || ...);
  }
  /// Whether it only rearranges its input, in a way that strides can express.
  bool is_view() const { return is<Reshape, Permute, Broadcast, Slice>(); }
  /// Whether its result consists of elements of its first input, so that a write to one is a write to the
  /// other.
  bool is_selection() const { return is_view() || is<Gather, Detach>(); }
};

enum class Role : uint8_t {
  kOutput,
  kLoss,
  kGradient,     // of `state`
  kStateUpdate,  // the next value of `state`
};

/// A value that the graph gives back, and what it is for.
struct Outcome {
  Role role = Role::kOutput;
  ValueId value = 0;
  int32_t state = -1;  // in `Model::state`, for the last two roles
};

class Graph {
 public:
  /// Appends a node and returns its outputs. Throws Refusal if the inputs do not fit.
  Values add(Primitive primitive, const Values& inputs = {});
  Value add_one(Primitive primitive, const Values& inputs = {}) {
    return add(std::move(primitive), inputs)[0];
  }

  /// References stay valid as the graph grows.
  const std::deque<Node>& nodes() const { return nodes_; }
  size_t value_count() const { return producers_.size(); }
  const Node& producer(ValueId value) const { return nodes_[producers_[value]]; }
  const Type& type(ValueId value) const;

  /// What the graph computes.
  std::vector<Outcome> outcomes;
  /// The names of the modules that nodes come from, for profiles and messages.
  std::vector<std::string> origins = {""};
  /// Nodes added from now on get this one of `origins`.
  int32_t current_origin = 0;

 private:
  std::deque<Node> nodes_;
  std::vector<int32_t> producers_;
};

/// The primitive that makes `value`, if it is a P.
template <class P>
const P* made_by(Value value) {
  return value.node().as<P>();
}

/// Checks the order of the nodes and infers their types again, to catch a faulty pass.
Status verify(const Graph& graph);

/// A line for each node and outcome, as "%2: float32[2, 3] = map<relu>(%1)".
std::string to_text(const Graph& graph);

}  // namespace redpoll::graph
