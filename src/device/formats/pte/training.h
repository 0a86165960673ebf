// ExecuTorch's training conventions: constant methods say which outputs are gradients and parameters.
#pragma once

#include <string_view>
#include <vector>

#include "device/formats/pte/container.h"

namespace redpoll::pte {

/// The names of those methods. Each is followed by the name of the method that it describes.
constexpr std::string_view kFirstGradient = "__et_training_gradients_index_";
constexpr std::string_view kFirstParameter = "__et_training_parameters_index_";
constexpr std::string_view kParameterNames = "__et_training_fqn_";

/// The numbers are slots of the plan's values.
struct TrainedParameter {
  std::string_view name;
  int32_t value = 0;
  int32_t gradient = 0;
};

struct Signature {
  const stored::ExecutionPlan* plan = nullptr;
  bool trains = false;
  std::vector<int32_t> user_outputs;  // the loss is among them if it trains
  std::vector<TrainedParameter> parameters;
};

/// Whether this constant method only describes a training method.
bool describes_training(std::string_view method);

/// Of the method of this name. If there is none, the error lists those that there are.
Result<Signature> signature_of(const Container& file, std::string_view method);

/// Of the method that stands for the file: one that trains if there is one, and "forward" before any other.
Result<Signature> main_signature(const Container& file);

}  // namespace redpoll::pte
