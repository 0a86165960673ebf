#include "services/server/core/served_statistics.h"

#include "host/statistics/result.h"

namespace redpoll {
namespace {

Result<Tree> result_of_only_round(ServedJob& job) {
  const std::shared_ptr<const JobAssets> assets = RP_TRY(job.assets());
  const WeightsFile weights = RP_TRY(job.weights_file(1));
  return statistics_result(job.job(), RP_TRY(model_with_weights(*assets, *weights.bytes)), job.privacy(),
                           job.store().round(1).value_or(RoundRecord()).tally.updates);
}

}  // namespace

Tree served_statistics(ServedJob& job) {
  if (!job.job().statistics.is_on || job.closed_rounds() == 0) return {};
  Result<Tree> result = result_of_only_round(job);
  return result.ok() ? std::move(*result) : Tree();
}

}  // namespace redpoll
