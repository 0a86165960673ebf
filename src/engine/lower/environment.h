// What each value of a program has become. PyTorch lets an operator change a tensor, and with it every view
// of that tensor; here such a change makes new values, since the IR never changes one.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "engine/graph/ops.h"
#include "engine/model/program.h"

namespace redpoll::lower {

/// Sizes are known while lowering, so what is computed from them is a plain number. `std::monostate` is None.
using Datum = std::variant<std::monostate, bool, int64_t, double, graph::Value>;

class Slots {
 public:
  explicit Slots(size_t count) : slots_(count) {}

  void define(ValueRef ref, Datum datum) { slots_[ref.index] = {datum}; }
  void define_state(ValueRef ref, graph::Value value) {
    slots_[ref.index] = {.datum = value, .is_state = true};
  }
  /// `view` is made from the value of `parent` by a chain of view primitives.
  void define_view(ValueRef ref, graph::Value view, ValueRef parent);
  /// Whether its operation was lowered.
  bool is_defined(ValueRef ref) const { return slots_[ref.index].datum.has_value(); }

  Datum read(ValueRef ref);
  void assign(ValueRef ref, graph::Value value);

 private:
  struct Slot {
    std::optional<Datum> datum;
    int32_t root = -1;        // for a view: the slot that owns the elements
    graph::Value root_value;  // and what that held when `datum` was made from it
    bool is_state = false;
  };

  std::vector<Slot> slots_;
};

}  // namespace redpoll::lower
