// Choosing a trainer's threads.
#pragma once

#include "engine/runtime/trainer.h"

namespace redpoll {

/// For `Trainer::set_threads`: the fast cores, up to 8, and only for plans that are large enough to gain.
constexpr int kAutomaticThreads = 0;

/// `describe_step` for a trainer with these threads, which take some memory of their own. It starts none.
Result<StepProfile> describe_step_on(int threads, const Model& model, const Optimizer& optimizer,
                                     const std::vector<Shape>& batch, const StepOptions& options);

}  // namespace redpoll
