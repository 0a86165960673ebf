// redpoll simulate
#include "host/simulator/simulate.h"

#include "cli/experiments/on_ranks.h"
#include "cli/output/entries.h"
#include "cli/output/format.h"
#include "cli/output/score_text.h"
#include "cli/output/statistics_text.h"
#include "cli/output/terminal.h"
#include "cli/shared.h"
#include "cli/usage.h"
#include "host/simulator/output/run_folder.h"

namespace redpoll {
namespace {

struct SimulateOptions {
  std::string job;
  std::vector<std::string> overrides;
  SimulationOptions settings;
};

std::string content_of_round(const Setup& setup) {
  if (setup.pooled) return text(counted(setup.pooled(0)->size(), "example"), " in one place");
  if (setup.job.simulation.baseline == Baseline::kAlone) return "each device alone";
  return counted(setup.job.federation.updates_per_round, "update");
}

void announce(const Setup& setup, size_t ranks, int threads, int64_t rounds_done) {
  const Job& job = setup.job;
  say(text(job.name, job.statistics.is_on ? ": taking statistics" : ": training " + introduce(*setup.model),
           setup.examples ? text(" on ", counted(*setup.examples, "example")) : "", " across ",
           counted(setup.fleet.size, "device")));
  if (!setup.labels.empty()) say(text("The labels are ", setup.labels, "."));
  say(text(counted(setup.rounds(), "round"), " of ", content_of_round(setup), ", on ",
           ranks > 1 ? text(ranks, " ranks of ") : "", counted(threads, "thread")));
  if (rounds_done > 0) say(text("Resuming after round ", grouped(rounds_done), "."));
}

std::string describe(const Simulation& run, const std::string& out) {
  const RoundMetrics& last = run.metrics.back();
  const Tree summary = summary_of(run);
  PrintedRows rows;
  if (run.accuracy()) {
    rows.push_back(
        {"accuracy", text(percent(*run.accuracy()), " (highest ", percent(*run.best_accuracy()), ")")});
  }
  std::vector<std::string> losses;
  if (last.evaluation) losses.push_back(decimals(last.evaluation->loss(), 4) + " in evaluation");
  if (last.train_loss && summary.find("statistics") == nullptr)
    losses.push_back(decimals(*last.train_loss, 4) + " in training");
  if (!losses.empty()) rows.push_back({"loss", join(losses)});
  add_further_metrics(rows, metrics_of(last.evaluation, last.on_devices));
  add_best(rows, summary, "best_round");
  add_privacy(rows, run.privacy);
  if (run.reached_target) rows.push_back({"target", *run.reached_target ? "reached" : "not reached"});
  rows.push_back({"virtual time", time_span(last.virtual_seconds)});
  const int64_t unused = run.tasks[TaskState::kExpired] + run.tasks[TaskState::kReturned] +
                         run.tasks[TaskState::kSurplus] + run.tasks[TaskState::kStale];
  rows.push_back(
      {"updates",
       text(grouped(count_at(summary, "updates")), " accepted, ", grouped(run.tasks.refused()), " refused",
            unused > 0 ? text("; ", counted(unused, "task"), " lost or dropped") : "")});
  rows.push_back({"traffic", text(byte_size(last.bytes_up), " up, ", byte_size(last.bytes_down), " down")});
  rows.push_back({"model_sha256", run.model_sha256});
  rows.push_back({"saved in", text(out, ", with report.html", run.has_best_model ? " and best.redpoll" : "",
                                   run.stopped ? "; --resume goes on from there" : "")});
  return text(run.stopped ? "Stopped after " : "Finished ", counted(run.rounds(), "round"), " in ",
              time_span(run.seconds), "\n", table(rows), statistics_text(summary));
}

Result<Report> simulate_on(Ranks& ranks, const SimulateOptions& options) try {
  if (options.settings.out.empty()) return invalid("--out needs the name of a folder");
  const Job job = RP_TRY(load_job(options.job, options.overrides));
  std::optional<InterruptWatch> watch;
  std::optional<Progress> progress;
  std::string accuracy;
  int64_t scored_in = 0;

  SimulationOptions settings = options.settings;
  settings.ranks = &ranks;
  settings.on_start = [&](const Setup& setup, int threads, int64_t rounds_done) {
    // Until now there was nothing to save, and Ctrl-C could simply end the process.
    watch.emplace();
    if (!ranks.is_first()) return;
    announce(setup, ranks.count(), threads, rounds_done);
    progress.emplace("round", setup.rounds(), rounds_done);
  };
  settings.on_round = [&](const RoundMetrics& metrics) {
    const Tree scores = metrics_of(metrics.evaluation, metrics.on_devices);
    if (const std::optional<double> share =
            tree_at(scores, metrics.evaluation ? "accuracy" : "device_accuracy").number()) {
      accuracy = text("  accuracy ", percent(*share), metrics.evaluation ? "" : " on devices");
      scored_in = metrics.round;
    }
    const std::string age =
        accuracy.empty() || scored_in == metrics.round ? "" : text(" at round ", scored_in);
    if (metrics.round > 0 && progress && !job.statistics.is_on)
      progress->show(metrics.round, text(metrics.train_loss ? "loss " + decimals(*metrics.train_loss, 4) : "",
                                         accuracy, age));
  };
  settings.cancelled = [&] { return watch && InterruptWatch::interrupted(); };

  const Simulation run = RP_TRY(simulate(job, std::move(settings)));
  progress.reset();
  if (!ranks.is_first()) return Report{.failure = run.stopped};
  for (const std::string& warning : run.warnings) say("warning: " + warning);
  return Report{summary_of(run), describe(run, options.settings.out), run.stopped};
} catch (const std::bad_alloc&) {
  return Error{ErrorKind::kIo, "out of memory"};
}

Result<Report> simulate_command(const SimulateOptions& options) {
  return on_ranks([&](Ranks& ranks) { return simulate_on(ranks, options); });
}

}  // namespace

void declare_simulate(Command& redpoll) {
  Command command = redpoll.command("simulate", "Run a job on a simulated fleet",
                                    "simulate job.toml --out runs/first --set local.learning_rate=0.05");
  SimulateOptions& options = command.runs(simulate_command);
  command.required("JOB", options.job, "The job file");
  command.required("--out DIR", options.settings.out, "The folder for the model, the metrics and the report");
  command.number("--threads N", options.settings.threads, 1, 1024,
                 "Devices to train at once; by default, one for each processor");
  command.overrides(options.overrides, "federation.rounds=20");
  command.flag("--overwrite", options.settings.overwrite, "Replace the run that is in the folder");
  command.flag("--resume", options.settings.resume, "Go on from the checkpoint in the folder");
}

}  // namespace redpoll
