// What FLARE's devices call a model's tensors.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "device/update/update.h"

namespace redpoll::flare {

/// Matches the names in one result, with or without `net.`, to the parts of an update.
class TensorNames {
 public:
  /// The layout must outlive it. If the model has a name both with and without `net.`, an exact match wins.
  TensorNames(const Model& model, const UpdateLayout& layout, bool as_weights);

  /// Null for a tensor of the state dict that the job does not train.
  Result<const UpdatePart*> claim(std::string_view name);
  /// Whether every part has been claimed. An ExecuTorch result need have no buffers.
  Status check_complete() const;

 private:
  const UpdateLayout& layout_;
  std::map<std::string, const UpdatePart*, std::less<>> parts_;
  std::vector<bool> claimed_;  // by index in the model's state
};

}  // namespace redpoll::flare
