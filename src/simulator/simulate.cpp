#include "simulator/simulate.h"

#include <algorithm>
#include <chrono>

#include "federation/model_hash.h"
#include "simulator/cost.h"
#include "simulator/rounds.h"
#include "simulator/run_folder.h"

namespace redpoll {
namespace {

using Clock = std::chrono::steady_clock;

Error stalled(int64_t round, const RoundOutcome& outcome, const Setup& setup) {
  const LocalTraining& local = setup.local;
  if (outcome.updates > 0) {
    return invalid("round ", round, " got only ", outcome.updates, " updates, but federation.min_updates is ",
                   setup.job.federation.min_updates);
  }
  if (outcome.refused == 0 && !setup.job.federation.device_reuse)
    return invalid("round ", round, " got no update: federation.device_reuse is off, and no device is left");
  if (outcome.refused == 0) {
    return invalid("round ", round, " got no update: none of the ", outcome.declined,
                   " devices that were asked has ", what_a_task_needs(local.batching));
  }
  return invalid("round ", round, " got no usable update: training diverged, and all ", outcome.refused,
                 " were refused (", outcome.first_refusal, "). Lower local.learning_rate, or scale the data");
}

// The rounds of one simulation, and the record of them.
class Run {
 public:
  Run(const Setup& setup, const SimulationOptions& options, Workers& workers)
      : setup_(setup), job_(setup.job), options_(options), workers_(workers), driver_(setup, workers) {}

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
    set_weights(result.model, setup_.layout, *driver_.store().weights());
    return status;
  }

 private:
  Status play_round(int64_t round, Simulation& result) {
    const RoundOutcome outcome = RP_TRY(driver_.run_round());
    if (!outcome.advanced) return stalled(round, outcome, setup_);
    capped_ += outcome.capped;
    if (first_refusal_.empty() && outcome.refused > 0)
      first_refusal_ = text("in round ", round, " ", outcome.first_refusal);
    return record({round, outcome.updates, outcome.refused, outcome.declined,
                   outcome.loss_sum / static_cast<double>(outcome.examples), outcome.learning_rate},
                  result);
  }

  Status record(const RoundMetrics& counts, Simulation& result) {
    RoundMetrics& metrics = result.metrics.emplace_back(counts);
    metrics.bytes_up = bytes_up();
    metrics.bytes_down = bytes_down();
    metrics.seconds = seconds();
    const bool due = job_.evaluation.is_due(metrics.round, job_.federation.rounds);
    if (!setup_.evaluation.empty() && due) {
      metrics.evaluation = RP_TRY(workers_.score(*driver_.store().weights(), setup_.evaluation));
    }
    if (options_.on_round) options_.on_round(metrics);
    return {};
  }

  std::vector<std::string> warnings(const TaskCounts& tasks) const {
    std::vector<std::string> found = setup_.warnings;
    if (!first_refusal_.empty()) {
      found.push_back(
          text(tasks.refused(), " updates were refused because training diverged; first ", first_refusal_));
    }
    if (tasks[TaskState::kDeclined] > 0) {
      found.push_back(text(tasks[TaskState::kDeclined], " tasks were declined by devices without ",
                           what_a_task_needs(setup_.local.batching)));
    }
    for (const char* key : {"federation.min_gap", "federation.give_up_after", "evaluation.devices"}) {
      if (job_.has(key)) found.push_back(text(key, " is for real devices, and had no effect"));
    }
    if (capped_ > 0) {
      found.push_back(text(capped_, " updates counted as only ", job_.federation.weight_cap,
                           " examples; raise federation.weight_cap to weigh them in full"));
    }
    return found;
  }

  int64_t bytes_up() const {
    const TaskCounts tasks = driver_.store().state().tasks;
    return (tasks[TaskState::kAccepted] + tasks.refused()) * setup_.layout.bytes();
  }
  int64_t bytes_down() const { return driver_.store().state().tasks.total() * weight_bytes_; }
  double seconds() const { return std::chrono::duration<double>(Clock::now() - start_).count(); }

  const Setup& setup_;
  const Job& job_;
  const SimulationOptions& options_;
  Workers& workers_;
  RoundDriver driver_;
  Clock::time_point start_ = Clock::now();
  int64_t weight_bytes_ = download_bytes(setup_);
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
  if (options.threads < 0) return invalid("the number of threads cannot be ", options.threads);
  if (!options.out.empty()) RP_TRY(check_run_folder(options.out, options.overwrite));
  Setup setup = RP_TRY(set_up(job, std::move(options.given), FleetNeed::kRequired));
  const int threads = options.threads > 0 ? options.threads : available_threads();
  Workers workers =
      RP_TRY(Workers::create(setup.model, std::move(*setup.runner), threads, options.cancelled));
  setup.runner.reset();

  std::optional<RunFolder> folder;
  if (!options.out.empty()) folder.emplace(RP_TRY(RunFolder::claim(options.out, options.overwrite)));
  if (options.on_start) options.on_start(setup, threads);
  Simulation result{job.name, job.seed, setup.fleet.size, threads, setup.instruction_set, *setup.model};
  const Status status = Run(setup, options, workers).play(result);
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
