#include "host/simulator/rounds/scoring.h"

#include "device/task/scoring.h"

namespace redpoll {
namespace {

Result<std::vector<Score>> score_each(Workers& workers, size_t count,
                                      const std::function<Result<Score>(Worker&, size_t)>& score) {
  std::vector<Score> scores(count);
  RP_TRY(workers.share(
      {.costs = std::vector<int64_t>(count, 1),
       .run = [&](Worker& worker, size_t item) -> Status {
         scores[item] = RP_TRY(score(worker, item));
         return {};
       },
       .transfer_result = [&](size_t item, Parcel& parcel) { parcel.transfer(scores[item]); }}));
  return scores;
}

}  // namespace

Result<Score> score_on_evaluation_data(const Setup& setup, Workers& workers, const Timeline& timeline) {
  Task latest{.version = timeline.store().state().version, .weights = timeline.store().weights()};
  if (latest.weights == timeline.offered())
    latest.rows_differing_from = timeline.rows_differing_from(latest.version);
  return score_weights(setup, workers, latest);
}

Result<Score> score_weights(const Setup& setup, Workers& workers, const Task& task) {
  for (Worker& worker : workers.all()) RP_TRY(worker.runner.load(task));
  std::vector<std::pair<const Dataset*, int64_t>> starts;
  for (const std::shared_ptr<const Dataset>& dataset : setup.evaluation) {
    if (dataset->size() == 0) continue;
    const int64_t step = RP_TRY(plan_scoring(workers.all()[0].runner.trainer(), *dataset)).batch_size;
    for (int64_t first = 0; first < dataset->size(); first += step) starts.emplace_back(dataset.get(), first);
  }
  // Each batch's score has counts for its classes, so only so many are held at once.
  constexpr size_t kBatchesAtOnce = 512;
  Score total;
  for (size_t done = 0; done < starts.size(); done += kBatchesAtOnce) {
    const auto score_batch = [&](Worker& worker, size_t item) {
      const auto [dataset, first] = starts[done + item];
      return score_evaluation_batch(worker.runner.trainer(), *dataset, first, done + item,
                                    setup.job.evaluation.top_k);
    };
    for (const Score& part :
         RP_TRY(score_each(workers, std::min(kBatchesAtOnce, starts.size() - done), score_batch)))
      total += part;
  }
  total.count_pairs();
  total.condense();
  return total;
}

Result<CustomScores> score_custom(const Setup& setup, Workers& workers, const CustomMetrics& metrics) {
  RP_CHECK(!metrics || workers.ranks().count() == 1);
  const auto on_workers = [&](size_t count, const std::function<Status(Trainer&, size_t)>& work) {
    return workers.share({.costs = std::vector<int64_t>(count, 1), .run = [&](Worker& worker, size_t part) {
                            return work(worker.runner.trainer(), part);
                          }});
  };
  return score_by_custom_metrics(setup.job, metrics, workers.all()[0].runner.trainer(), setup.evaluation,
                                 on_workers);
}

Result<Score> score_on_device(const Setup& setup, Worker& worker, const DeviceTask& task,
                              DeviceStates& devices) {
  if (!task.held_out || task.held_out->size() == 0) return Score();
  if (devices.components) return devices.components->evaluate(task, worker.runner);
  RP_TRY(worker.runner.load(task.task));
  if (task.task.own) RP_TRY(write_tensors(worker.runner.trainer(), personal_weights(*task.task.own)));
  return score_held_out(worker.runner.trainer(), task.task, BatchSource::of(*task.held_out),
                        setup.job.evaluation.top_k, task.cancelled);
}

Result<ScoreSheet> score_on_devices(const Setup& setup, Workers& workers, const Timeline& timeline,
                                    DeviceStates& devices) {
  const Job& job = setup.job;
  const int64_t version = timeline.store().state().version;
  LazyShuffle order(
      setup.fleet.size,
      RandomKey(static_cast<uint64_t>(job.seed)).with("scoring").with(static_cast<uint64_t>(version)));
  constexpr int64_t kMaxPassedOver = 1'000'000;  // devices without held-out examples
  std::vector<std::pair<int64_t, std::shared_ptr<const Dataset>>> chosen;
  for (int64_t passed = 0;
       order.remaining() > 0 && std::ssize(chosen) < job.evaluation.devices && passed < kMaxPassedOver;) {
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
    std::shared_ptr<const NamedTensors> own = RP_TRY(devices.own->of(device));
    DeviceTask task = task_for(setup, {device, version}, timeline.offered(), std::move(own));
    task.held_out = examples;
    task.task.rows_differing_from = timeline.rows_differing_from(version);
    task.cancelled = workers.cancelled();
    return score_on_device(setup, worker, task, devices)
        .within("scoring on device ", quote(task.task.device));
  };
  std::vector<Score> scores = RP_TRY(score_each(workers, chosen.size(), score_device));
  ScoreSheet sheet;
  for (Score& score : scores) {
    if (setup.aggregation.terms.is_masked()) score.breakdown = {};  // as a real device leaves it out
    if (score.loss_weight > 0) sheet.add(score);
  }
  if (sheet.reports > 0) return sheet;
  return invalid(job.location_of("evaluation.devices"),
                 ": no device has a labelled example that it does not train on",
                 devices.components ? ", or their components declined" : "");
}

}  // namespace redpoll
