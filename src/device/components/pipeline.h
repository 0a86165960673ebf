// A task's way through the components: filters in, the executor, filters out. A device's runner and the
// simulator both call these, in this order, so that a job computes the same bits in either.
#pragma once

#include <span>

#include "device/components/registry.h"
#include "device/update/update.h"

namespace redpoll::sdk {

/// Gives the context what the job's config holds for it, and the components that were assembled from that.
/// Unsupported, if none of them executes the context's task.
Status configure(Context& context, const Tree& config, const Assembly& assembly);

/// The task of our own protocol, from a version's weights as `weights_of` gives them.
Dxo task_dxo(NamedTensors weights, const UpdateLayout& layout, int64_t version, const LocalTraining& local);

/// What the program around the components adds to each task.
struct PipelineHost {
  std::span<const std::shared_ptr<Filter>> in_filters;  // the app's own, which come before the job's
  std::span<const std::shared_ptr<Filter>> out_filters;
  std::function<Milliseconds()> now;  // for the events
};

/// Leaves `task` as the filters made it. The result is metrics for the task "evaluate"; for any other,
/// float32 differences and buffers with the task's names, order and shapes.
Result<Dxo> run_pipeline(Dxo& task, Context& context, const Assembly& assembly, const PipelineHost& host,
                         const AbortSignal& abort);

/// The score of a training task's weights on held-out data, by the components of an evaluation task. Neither
/// `task` nor `context` is changed.
Result<Score> score_before_training(Dxo& task, Context context, const Assembly& assembly,
                                    const PipelineHost& host, const AbortSignal& abort);

/// An error if training has diverged. A buffer may keep an infinity that it has in `start`.
Status check_finite(const Dxo& result, const NamedTensors& start);

/// At least 1, from a result's `dataset_size`.
int64_t examples_in(const Dxo& result);

/// A training task's result, as the server sums it.
Result<Update> update_in(const Dxo& result, const UpdateLayout& layout);

/// Copies the parts that are differences, or else all the others, into an update of the layout's sizes.
Status copy_parts(const NamedTensors& tensors, bool differences, const UpdateLayout& layout, Update& update);

/// An evaluation's result.
Result<Score> score_in(const Dxo& result);

}  // namespace redpoll::sdk
