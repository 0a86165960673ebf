// Training options as the arguments of components, which spell some of them as FLARE and `torch.optim` do.
#pragma once

#include "device/components/components.h"

namespace redpoll::sdk {

/// The arguments of the trainer that trains as `local` says. They are only the options in use.
Tree::Table trainer_arguments(const LocalTraining& local);

/// For a component such as `Optimizer.SGD`. Refuses an argument that is no option of that rule.
Result<Optimizer> optimizer_from_arguments(OptimizerRule rule, const Tree& arguments);

/// Each of these overrides those before it: the job's `[local]`, the `choice` of optimiser (may be null), the
/// trainer's `arguments`, and the task's own learning rate, batch size and epochs.
Result<LocalTraining> settings_for(const Tree& arguments, const OptimizerChoice* choice, const Dxo& task,
                                   const std::optional<LocalTraining>& job);

}  // namespace redpoll::sdk
