// How a pickle from `torch.save` describes a tensor.
#pragma once

#include "host/interop/torch/pickle.h"
#include "host/interop/torch/stored_tensors.h"

namespace redpoll {

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";

/// A `GlobalFilter` that allows only what makes a tensor of one of our element types.
bool is_tensor_global(std::string_view global);
/// Lets the other tensors of an EXIR archive pass too.
bool is_any_tensor_global(std::string_view global);

struct PickledStorage {
  std::string_view key;
  std::string_view type;  // such as "torch.FloatStorage"
  size_t width;           // of the elements that its length counts
};

/// Such as "torch.FloatStorage".
std::string_view storage_class_of(DType dtype);
Result<PickledStorage> storage_of(const PickleObject& persistent);

/// Whether it is a call that makes a tensor or a parameter of any kind.
bool is_tensor_call(const PickleObject& object);
/// Whether it is the call that makes a plain tensor of one of our element types.
bool is_readable_tensor(const PickleObject& object);
/// Of the call that makes a tensor or a parameter. The result has no name.
Result<StoredTensor> tensor_of(const PickleObject& call);

/// A pickle's memo lets a few bytes stand for a whole description, so each one counts.
Status spend_on(const StoredTensor& tensor, Allowance& allowance);

}  // namespace redpoll
