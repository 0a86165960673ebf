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
  /// For each given tensor, the index of the model's name; none if it stands for none, or for several.
  std::vector<std::optional<size_t>> places;
  /// The tensors are a peft adapter, which leaves the base model's weights as they are.
  bool is_adapter = false;
};

/// Of the ways to read the given names, takes the one that explains the most, and the most literal of those.
/// Refuses two different names for one of the model's.
Result<NameMatch> match_state_names(std::span<const std::string_view> own, const NamedTensors& given);

/// Whether a model's tensor belongs to a peft adapter, and not to the base model.
bool is_adapter_tensor(std::string_view name);

/// Says that none of the model's names is `name`, with the likely cause.
Error unknown_name(std::span<const std::string_view> own, std::string_view name);

}  // namespace redpoll
