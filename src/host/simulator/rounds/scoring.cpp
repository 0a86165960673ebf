#include "host/simulator/rounds/scoring.h"

namespace redpoll {

Result<std::optional<ScoreSheet>> score_on_devices(const Setup& setup, Workers& workers,
                                                   const Timeline& timeline, const OwnTensors& own) {
  const Job& job = setup.job;
  if (job.evaluation.devices == 0) return std::nullopt;
  const int64_t version = timeline.store().state().version;
  LazyShuffle order(
      setup.fleet.size,
      RandomKey(static_cast<uint64_t>(job.seed)).with("scoring").with(static_cast<uint64_t>(version)));
  constexpr int64_t kMostPassedOver = 1'000'000;
  std::vector<std::pair<int64_t, std::shared_ptr<const Dataset>>> chosen;
  for (int64_t passed = 0;
       order.remaining() > 0 && std::ssize(chosen) < job.evaluation.devices && passed < kMostPassedOver;) {
    const int64_t device = order.next();
    std::shared_ptr<const Dataset> examples = setup.fleet.held_out_of(device);
    if (examples && examples->size() > 0) {
      chosen.emplace_back(device, std::move(examples));
    } else {
      ++passed;
    }
  }

  const auto score_device = [&](Worker& worker, size_t item) -> Result<Score> {
    const auto& [device, examples] = chosen[item];
    const auto found = own.find(device);
    const Task task = task_for(setup, setup.fleet.id_of(device), version, timeline.offered(),
                               found != own.end() ? found->second : nullptr);
    RP_TRY(worker.runner.load(*task.weights, task.own.get()));
    return score_held_out(worker.runner.trainer(), task, BatchSource::of(*examples), job.evaluation.top_k,
                          workers.cancelled())
        .within("scoring on device ", quote(task.device));
  };
  std::vector<Score> scores = RP_TRY(workers.share_scoring(chosen.size(), score_device));
  ScoreSheet sheet;
  for (Score& score : scores) {
    if (setup.aggregation.terms.is_masked()) score.breakdown = {};  // as a real device leaves it out
    if (score.loss_weight > 0) sheet.add(score);
  }
  if (sheet.reports > 0) return sheet;
  return invalid(job.place_of("evaluation.devices"),
                 ": no device has a labelled example that it does not train on");
}

}  // namespace redpoll
