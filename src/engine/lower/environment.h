// The environment of lowering: what each value of a program has become in the graph. It also functionalises
// the program. PyTorch lets an operator change a tensor in place, and with it every view of that tensor; here
// such a change makes new values, since the IR never changes one.
#pragma once

#include <optional>
#include <variant>
#include <vector>

#include "engine/graph/ops.h"
#include "engine/model/program.h"

namespace redpoll::lower {

/// A program's value while lowering: a tensor, or a plain number, as anything computed from sizes is.
/// `std::monostate` is None.
using Datum = std::variant<std::monostate, bool, int64_t, double, graph::Value>;

class Environment {
 public:
  explicit Environment(size_t count) : entries_(count) {}

  void define(ValueRef ref, Datum datum) { entries_[ref.index] = {datum}; }
  void define_state(ValueRef ref, graph::Value value) {
    entries_[ref.index] = {.datum = value, .is_state = true};
  }
  /// `view` is made from the value of `parent` by a chain of view primitives.
  void define_view(ValueRef ref, graph::Value view, ValueRef parent);
  /// Whether its operation was lowered.
  bool is_defined(ValueRef ref) const { return entries_[ref.index].datum.has_value(); }

  /// A view is derived again first, if its base has been assigned to since.
  Datum read(ValueRef ref);
  /// Changes a tensor in place. For a view, it changes the base.
  void assign(ValueRef ref, graph::Value value);

 private:
  struct Entry {
    std::optional<Datum> datum;
    int32_t base = -1;        // for a view: its base, the entry that owns the elements
    graph::Value base_value;  // and the base's value when `datum` was derived from it
    bool is_state = false;
  };

  std::vector<Entry> entries_;
};

}  // namespace redpoll::lower
