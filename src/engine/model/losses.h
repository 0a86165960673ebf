// The losses that can be asked for by name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "engine/model/model.h"

namespace redpoll {

/// Replaces `model.loss` with PyTorch's loss of this name, between the model's first output and one target
/// named "target". Spellings such as "CrossEntropyLoss" and "mse_loss" work too. On an error the model is
/// unchanged.
Status set_loss(Model& model, std::string_view name);

std::vector<std::string> loss_names();
/// The entry of `loss_names()` that a spelling such as "CrossEntropyLoss" stands for.
Result<std::string> loss_named(std::string_view spelling);

}  // namespace redpoll
