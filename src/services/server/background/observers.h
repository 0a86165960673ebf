// Work that follows the jobs from behind, and never holds one up.
#pragma once

#include <string>

#include "services/server/core/job_loop.h"

namespace redpoll {

/// Scores each due version on its job's evaluation data, in order, on `WorkQueue::kEvaluation`.
JobLoop::Observer background_evaluation();

/// Has each sealed round's masks released, on `WorkQueue::kUnmasker`, and closes the round with them.
JobLoop::Observer unmasking();

/// Keeps a folder of TensorBoard events for each job inside `folder`, such as STATE/tensorboard.
JobLoop::Observer tensorboard_writer(std::string folder);

}  // namespace redpoll
