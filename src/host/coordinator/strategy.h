// A user's own algorithm, as hooks that the Python package fills in. See docs/strategies.md.
#pragma once

#include "device/algorithms/algorithm.h"
#include "host/job/job.h"

namespace redpoll {

/// How the names of a strategy's extra tensors start, among a version's weights.
constexpr std::string_view kExtraPrefix = "redpoll.shared.extra.";

/// One device's update, as it was summed.
struct SingleUpdate {
  std::string device;
  int64_t examples = 0;
  std::optional<double> loss;
  NamedTensors change;  // as `StrategyRound::mean`
};

struct StrategyRound {
  RoundCounts counts;
  const UpdateLayout& layout;
  const NamedTensors& weights;  // one for each part
  NamedTensors& state;
  /// The rest is only for `aggregate`. The mean change of each part that comes up, also of a buffer.
  NamedTensors mean;
  /// An error that says why, where they cannot be had.
  std::function<Result<std::vector<SingleUpdate>>()> updates;
};

/// Those hooks are set that the job's `strategy.hooks` names.
struct Strategy {
  /// From the first parameters, the extra tensors' names without their prefix, and their first values.
  std::function<Result<NamedTensors>(const NamedTensors& weights)> extras;
  /// From the ids of the devices at hand, the positions of those to invite.
  std::function<Result<std::vector<size_t>>(StrategyRound& round, const std::vector<std::string>& ids)>
      select;
  /// Any thread may call it.
  TrainingHook train;
  /// Gives the next weights by name. Buffers and extra tensors that it leaves out move by their mean.
  std::function<Result<NamedTensors>(StrategyRound& round)> aggregate;
};

/// Refuses a job that names a strategy which is not given. `strategy` may be null.
Status check_strategy_is_given(const Job& job, const Strategy* strategy);

/// Appends the strategy's extra tensors to a job's model.
Status add_extras(const Strategy& strategy, Model& model, const UpdateLayout& layout);

/// How many of the last differences are those of extra tensors, and of the gaps between them.
size_t count_extras(const UpdateLayout& layout);

/// What `totals`, times `scale`, change in `weights`: a float32 or int64 tensor for each part that comes up.
NamedTensors changes_in(const UpdateTotals& totals, double scale, const UpdateLayout& layout,
                        const NamedTensors& weights);

/// The server's step by `Strategy::aggregate`, whose result it checks. `strategy` must outlive it.
ServerHook aggregation_by(const Strategy& strategy,
                          std::function<Result<std::vector<SingleUpdate>>()> updates);

}  // namespace redpoll
