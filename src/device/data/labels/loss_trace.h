// Following the arguments of a loss back through a program, to its target and to the model's outputs.
#pragma once

#include <algorithm>
#include <optional>
#include <string_view>
#include <vector>

#include "device/data/labels/labels.h"
#include "engine/model/program.h"

namespace redpoll::loss_trace {

/// "view", of "aten.view.default" and of "aten.view_copy.default".
std::string_view name_of(const Operation& operation);

bool is_among(const Operation& operation, std::initializer_list<std::string_view> names);

/// Null if it is left out or None.
const Argument* find_argument(const Operation& operation, size_t position, std::string_view name);

template <class T>
std::optional<T> argument(const Operation& operation, size_t position, std::string_view name) {
  const Argument* given = find_argument(operation, position, name);
  const T* value = given != nullptr ? std::get_if<T>(&given->value) : nullptr;
  return value != nullptr ? std::optional(*value) : std::nullopt;
}

/// How a value comes from a target, element by element.
struct LabelRoute {
  LabelFormula formula;
  Alignment alignment;
};

/// How a value comes from an earlier one, by operations that keep the order of its scores.
struct ScoreRoute {
  ValueRef source;
  bool is_rearranged = false;  // its elements have moved to other axes
  bool is_rescaled = false;    // as by a temperature
  bool is_selected = false;    // one index of an axis was taken
  bool is_sliced = false;
  int64_t skipped = 0;  // by those slices, at the start
  /// What the source and the value hold, if a sigmoid, a softmax or a logarithm on the way shows it.
  std::optional<OutputForm> source_form;
  std::optional<OutputForm> value_form;
  std::optional<int64_t> softmax_axis;
};

/// Walks one program backwards, from a value to what it was computed from.
class Tracer {
 public:
  explicit Tracer(const Program& program);

  /// Null for an input.
  const Operation* producer(std::optional<ValueRef> value) const;

  /// Empty unless each element of `value` is a formula of one of `target`'s.
  std::optional<LabelRoute> route_from(const ProgramInput& target, std::optional<ValueRef> value) const;

  /// From `value` itself, then from what it was made of, and so on as far as the route goes.
  std::vector<ScoreRoute> routes_to(std::optional<ValueRef> value) const;

  /// By each value's index, whether it depends on the elements, and not only the sizes, of any source.
  std::vector<bool> dependents_of(std::span<const ProgramInput* const> sources) const;

 private:
  const Program& program_;
  std::vector<const Operation*> producers_;
};

}  // namespace redpoll::loss_trace
