// A handle to a value of a graph under construction.
#pragma once

#include <cstdint>
#include <vector>

#include "engine/graph/type.h"

namespace redpoll::graph {

class Graph;
struct Node;

using ValueId = int32_t;

/// Valid while its graph stays where it is. A default one stands for "none".
class Value {
 public:
  Value() = default;
  Value(Graph& graph, ValueId id) : graph_(&graph), id_(id) {}

  explicit operator bool() const { return graph_ != nullptr; }
  Graph& graph() const { return *graph_; }
  ValueId id() const { return id_; }

  const Type& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int64_t rank() const { return type().rank(); }
  int64_t count() const { return element_count(shape()); }
  /// A negative axis counts from the end; one out of range is refused.
  int64_t size(int64_t axis) const;

  const Node& node() const;
  /// An input of the node that makes this value.
  Value input(size_t index) const;

 private:
  Graph* graph_ = nullptr;
  ValueId id_ = -1;
};

using Values = std::vector<Value>;

/// What a primitive's gradient rule is given. The rule returns a gradient for each input, and may omit or
/// leave empty those that have none. It need not ask which are wanted, since dead code is removed later.
struct Backward {
  Values inputs;
  Value output;    // the first; only that one has a gradient
  Value gradient;  // of that output
  Values extras;   // the other outputs
};

}  // namespace redpoll::graph
