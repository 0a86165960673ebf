// How a trainer trains, from its arguments and its task.
#pragma once

#include "device/components/components.h"

namespace redpoll::sdk {

/// "sgd", "adam" or "adamw". Settings stay as they are if the rule does.
Status choose_rule(std::string_view name, Optimizer& optimizer);

/// Takes the keys of a job's `[local]`, and those of `torch.optim`.
Status read_optimizer(const Tree& arguments, Optimizer& optimizer);

/// Each of these overrides those before it: the job's `[local]`, the `choice` of optimiser (may be null), the
/// trainer's `arguments`, and the task's own learning rate, batch size and epochs.
Result<LocalTraining> settings_for(const Tree& arguments, const OptimizerChoice* choice, const Dxo& task,
                                   const std::optional<LocalTraining>& job);

double& learning_rate_of(Optimizer& optimizer);

}  // namespace redpoll::sdk
