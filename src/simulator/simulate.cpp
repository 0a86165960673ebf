#include "simulator/simulate.h"

#include <algorithm>
#include <chrono>

#include "federation/job_setup.h"
#include "runtime/machine.h"
#include "simulator/rounds.h"
#include "simulator/run_folder.h"

namespace redpoll {
namespace {

using Clock = std::chrono::steady_clock;

struct Inputs {
  Fleet fleet;
  std::shared_ptr<const Dataset> evaluation;
  SimulationPlan plan;
};

Status check_fleet_size(const Job& job, int64_t devices) {
  for (const auto& [key, count] :
       {std::pair{"federation.concurrency", job.federation.concurrency},
        std::pair{"federation.updates_per_round", job.federation.updates_per_round}}) {
    if (count <= devices) continue;
    return invalid(job.place_of(key), " is ", count, job.has(key) ? "" : " by default", ", but there ",
                   devices == 1 ? "is only 1 device" : text("are only ", devices, " devices"));
  }
  return {};
}

Status check_job(const Job& job, const SimulationOptions& options) {
  if (options.threads < 0) return invalid("the number of threads cannot be ", options.threads);
  if (job.has("evaluation.every") && job.evaluation.data.empty() && !options.evaluation_data) {
    return invalid(job.place_of("evaluation.every"), " has no effect without evaluation.data");
  }
  if (!options.devices.empty()) return check_fleet_size(job, std::ssize(options.devices));
  if (job.simulation.data.empty()) {
    return invalid(job.place_of("simulation.data"),
                   " is missing: name a data file, or \"fashion-mnist:train\"");
  }
  return check_fleet_size(job, job.simulation.devices);
}

Result<Inputs> load_inputs(const Job& job, SimulationOptions& options, Trainer& trainer) {
  Inputs inputs;
  LoadedData training;
  if (options.devices.empty()) {
    training = RP_TRY(load_training_data(job, job.simulation.data, trainer));
    inputs.plan.examples = training.dataset->size();
    if (training.format == "csv") inputs.plan.labels = training.labels;
    inputs.fleet = RP_TRY(split_fleet(job, training.dataset));
  } else {
    for (const DeviceData& device : options.devices) {
      RP_TRY(check_examples_by_trial(trainer, *device.dataset));
      inputs.plan.examples += device.dataset->size();
    }
    inputs.fleet = RP_TRY(listed_fleet(std::move(options.devices)));
  }
  inputs.plan.devices = inputs.fleet.size;

  inputs.evaluation = options.evaluation_data;
  if (inputs.evaluation) {
    if (inputs.evaluation->size() == 0) return invalid(inputs.evaluation->name(), ": there are no examples");
    RP_TRY(check_examples_by_trial(trainer, *inputs.evaluation));
  } else if (!job.evaluation.data.empty()) {
    inputs.evaluation = RP_TRY(load_evaluation_data(job, training, trainer)).dataset;
  }
  return inputs;
}

Error stalled(int64_t round, const RoundOutcome& outcome, const LocalTraining& local) {
  if (outcome.refused == 0) {
    return invalid("round ", round, " got no update: none of the ", outcome.declined,
                   " devices that were asked has a whole batch of ", local.batching.batch_size, " examples");
  }
  return invalid("round ", round, " got no usable update: training diverged, and all ", outcome.refused,
                 " were refused (", outcome.first_refusal, "). Lower local.learning_rate, or scale the data");
}

// The rounds of one simulation, and the record of them.
class Run {
 public:
  Run(const Job& job, const SimulationOptions& options, const Inputs& inputs, const LocalTraining& local,
      Workers& workers)
      : job_(job),
        options_(options),
        inputs_(inputs),
        local_(local),
        workers_(workers),
        driver_(job, *inputs.plan.model, local, inputs.fleet, workers),
        update_bytes_(update_layout(*inputs.plan.model).bytes()) {
    for (const NamedTensor& weight : *driver_.store().weights())
      model_bytes_ += std::ssize(weight.tensor.bytes());
  }

  /// Fills `result` as far as it gets.
  Status play(Simulation& result) {
    Status status = record({}, result);
    for (int64_t round = 1; status.ok() && round <= job_.federation.rounds; ++round) {
      status = play_round(round, result);
    }
    result.tasks = driver_.store().state().tasks;
    result.bytes_up = bytes_up();
    result.bytes_down = bytes_down();
    result.seconds = seconds();
    result.warnings = warnings(result.tasks);
    RP_TRY(load_state_dict(result.model, *driver_.store().weights()));
    return status;
  }

 private:
  Status play_round(int64_t round, Simulation& result) {
    const RoundOutcome outcome = RP_TRY(driver_.run_round());
    if (!outcome.advanced) return stalled(round, outcome, local_);
    capped_ += outcome.capped;
    if (first_refusal_.empty() && outcome.refused > 0)
      first_refusal_ = text("in round ", round, " ", outcome.first_refusal);
    return record({round, outcome.updates, outcome.refused, outcome.declined,
                   outcome.loss_sum / static_cast<double>(outcome.examples)},
                  result);
  }

  Status record(const RoundMetrics& counts, Simulation& result) {
    RoundMetrics& metrics = result.metrics.emplace_back(counts);
    metrics.bytes_up = bytes_up();
    metrics.bytes_down = bytes_down();
    metrics.seconds = seconds();
    const bool due = metrics.round % job_.evaluation.every == 0 || metrics.round == job_.federation.rounds;
    if (inputs_.evaluation && due) {
      metrics.evaluation = RP_TRY(workers_.score(*driver_.store().weights(), *inputs_.evaluation)
                                      .within("evaluating on ", inputs_.evaluation->name()));
    }
    if (options_.on_round) options_.on_round(metrics);
    return {};
  }

  std::vector<std::string> warnings(const TaskCounts& tasks) const {
    std::vector<std::string> found;
    if (!first_refusal_.empty()) {
      found.push_back(
          text(tasks.refused(), " updates were refused because training diverged; first ", first_refusal_));
    }
    if (tasks[TaskState::kDeclined] > 0) {
      found.push_back(text(tasks[TaskState::kDeclined],
                           " tasks were declined by devices without a whole batch of ",
                           local_.batching.batch_size, " examples"));
    }
    if (capped_ > 0) {
      found.push_back(text(capped_, " updates counted as only ", job_.federation.weight_cap,
                           " examples; raise federation.weight_cap to weigh them in full"));
    }
    return found;
  }

  int64_t bytes_up() const {
    const TaskCounts tasks = driver_.store().state().tasks;
    return (tasks[TaskState::kAccepted] + tasks.refused()) * update_bytes_;
  }
  int64_t bytes_down() const { return driver_.store().state().tasks.total() * model_bytes_; }
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  const Job& job_;
  const SimulationOptions& options_;
  const Inputs& inputs_;
  const LocalTraining& local_;
  Workers& workers_;
  RoundDriver driver_;
  Clock::time_point start_ = Clock::now();
  int64_t update_bytes_;
  int64_t model_bytes_ = 0;
  int64_t capped_ = 0;
  std::string first_refusal_;
};

std::optional<double> accuracy_of(const RoundMetrics& metrics) {
  return metrics.evaluation ? metrics.evaluation->accuracy() : std::nullopt;
}

}  // namespace

std::optional<double> Simulation::accuracy() const { return accuracy_of(metrics.back()); }

std::optional<double> Simulation::best_accuracy() const {
  return accuracy_of(*std::ranges::max_element(metrics, {}, accuracy_of));
}

Result<Simulation> simulate(const Job& job, SimulationOptions options) {
  RP_TRY(check_job(job, options));
  if (!options.out.empty()) RP_TRY(check_run_folder(options.out, options.overwrite));
  std::string instruction_set = RP_TRY(active_instruction_set());
  const std::string model_name = options.model ? "the model" : job.model;
  const std::shared_ptr<const Model> model = RP_TRY(prepare_model(job, std::move(options.model)));
  const LocalTraining local = RP_TRY(local_training(job, *model));
  const int threads = options.threads > 0 ? options.threads : available_threads();
  Workers workers = RP_TRY(Workers::create(model, threads, options.cancelled).within(model_name));
  Inputs inputs = RP_TRY(load_inputs(job, options, workers.first_trainer()));
  inputs.plan.model = model.get();
  inputs.plan.threads = threads;

  std::optional<RunFolder> folder;
  if (!options.out.empty()) folder.emplace(RP_TRY(RunFolder::claim(options.out, options.overwrite)));
  if (options.on_start) options.on_start(inputs.plan);
  Simulation result{job.name, job.seed, inputs.fleet.size, threads, std::move(instruction_set), *model};
  const Status status = Run(job, options, inputs, local, workers).play(result);
  if (!status.ok()) {
    const bool cancelled = status.error().kind == ErrorKind::kCancelled;
    result.stopped = cancelled
                         ? Error{ErrorKind::kCancelled, text("interrupted after round ", result.rounds())}
                         : status.error();
    // With no round done there is nothing to keep, and an earlier run in the folder is left alone.
    if (result.rounds() == 0) return *result.stopped;
  }
  result.model_sha256 = weights_sha256(result.model);
  if (folder) RP_TRY(folder->write(result));
  return result;
}

}  // namespace redpoll
