// Which of a model's tensors each name in a state dict stands for. PyTorch's wrappers and peft save the same
// tensors under other names; docs/formats.md lists the spellings.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "base/tensor.h"

namespace redpoll {

struct NameMatch {
  /// For each given tensor, the index of the model's name that it matches; none if it matches none, or
  /// several.
  std::vector<std::optional<size_t>> indices;
  /// The tensors are a peft adapter, which leaves the base model's weights as they are.
  bool is_adapter = false;
};

/// Matches the given names with the model's `own`. Of the possible spellings, it takes the one that matches
/// the most names, and of those the most literal. Refuses two different names that match the same tensor.
Result<NameMatch> match_state_names(std::span<const std::string_view> own, const NamedTensors& given);

/// Whether a model's tensor belongs to a peft adapter, and not to the base model.
bool is_adapter_tensor(std::string_view name);

/// The error for a name that matches none of the model's, with the likely cause.
Error unknown_name(std::span<const std::string_view> own, std::string_view name);

}  // namespace redpoll
