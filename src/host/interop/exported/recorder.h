// Collects a program's operations, and follows which values share memory, are written, or carry a gradient.
#pragma once

#include <vector>

#include "base/result.h"
#include "engine/model/program.h"

namespace redpoll::exported {

class Recorder {
 public:
  /// For an input, or a result of the next operation.
  ValueRef new_tensor(bool is_parameter = false);
  ValueRef new_number();

  /// Without `with_gradient`, as under `torch.no_grad()`, the operands are detached first.
  Status record(Operation operation, bool with_gradient);

  /// Whether an operation has changed it in place, perhaps through a view.
  bool is_written(ValueRef value) const { return values_[value.index].is_written; }

  std::vector<Operation> take_operations() { return std::move(operations_); }

 private:
  struct Facts {
    ValueRef owner;  // of its memory
    bool is_tensor = false;
    bool is_parameter = false;
    bool has_gradient = false;  // it may depend on a parameter
    bool is_written = false;
  };

  Facts& facts(ValueRef value) { return values_[value.index]; }
  Status detach_operands(Operation& operation);
  void append(Operation operation);

  std::vector<Facts> values_;
  std::vector<Operation> operations_;
};

}  // namespace redpoll::exported
