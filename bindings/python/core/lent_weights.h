// Building a model around PyTorch's own weights, so that a large one is never held twice in float32.
#pragma once

#include <list>

#include "borrowed_array.h"
#include "engine/model/model.h"

namespace redpoll::python {

/// Points a model's parameters at tensors of any float type, without a copy. Such a model may be reduced, but
/// not run, since nothing says that the slack after those tensors can be read.
class LentWeights {
 public:
  /// `tensors` are by the names in the model.
  LentWeights(Model& model, const nb::dict& tensors);

  /// Gives each parameter that is still lent a float32 copy of its own.
  void give_back(Model& model) const;

 private:
  struct Loan {
    size_t index = 0;  // in the model's state
    BorrowedArray array;
  };

  std::list<Loan> loans_;
};

/// Has the frozen parameters of `model` share those of the same name and shape in the base of `source`.
void take_base(Model& model, const Model& source);

}  // namespace redpoll::python
