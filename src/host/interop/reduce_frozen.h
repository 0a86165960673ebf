// Storing a model's frozen weights in fewer bits: `frozen=` at export, and `convert --frozen`.
#pragma once

#include <functional>

#include "engine/model/model.h"

namespace redpoll {

/// Called before each weight, with the elements that are done and all that there are. It may fail, to stop.
using ReductionProgress = std::function<Status(int64_t done, int64_t total)>;

/// Reduces each frozen weight of any float type that is read only as a linear layer, an embedding, or a
/// pointwise or patch convolution, unless it is so small that its padding would eat the gain. A weight that
/// is both an embedding and an output layer keeps 8 bits under int4. With float32, reduced weights are
/// widened. It is an error if no weight can be reduced.
Result<Model> reduce_frozen(Model model, FrozenType type, const ReductionProgress& progress = {});

/// Has the model's programs take one of its tensors in the type that it now has.
void declare_type(Model& model, const StateTensor& state);

/// The size of a model's base, and the narrowest type in it.
struct BaseSummary {
  FrozenType type = FrozenType::kFloat32;
  int64_t values = 0;
  int64_t bytes = 0;
};

BaseSummary summarize_base(const Model& model);

/// How far the weights of `reduced` are from those of the model that it was made from. Each error is the norm
/// of the difference over that of the original.
struct WeightErrors {
  double overall = 0;  // of the weights that changed, together
  double worst = 0;
  std::string worst_name;
};

WeightErrors weight_errors(const Model& original, const Model& reduced);

}  // namespace redpoll
