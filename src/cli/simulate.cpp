// redpoll simulate
#include "simulator/simulate.h"

#include "cli/commands.h"
#include "cli/format.h"
#include "cli/shared.h"
#include "cli/terminal.h"
#include "simulator/run_folder.h"

namespace redpoll {
namespace {

void announce(const Setup& setup, int threads) {
  const Job& job = setup.job;
  say(text(job.name, ": training ", introduce(*setup.model), " on ", counted(setup.examples, "example"),
           " across ", counted(setup.fleet.size, "device")));
  if (!setup.labels.empty()) say(text("The labels are ", setup.labels, "."));
  say(text(counted(job.federation.rounds, "round"), " of ",
           counted(job.federation.updates_per_round, "update"), ", on ", counted(threads, "thread")));
}

std::string describe(const Simulation& run, const std::string& out) {
  const RoundMetrics& last = run.metrics.back();
  TableRows rows;
  if (run.accuracy()) {
    rows.push_back(
        {"accuracy", text(percent(*run.accuracy()), " (best ", percent(*run.best_accuracy()), ")")});
  }
  const std::string training = decimals(*last.train_loss, 4) + " in training";
  rows.push_back({"loss", last.evaluation
                              ? text(decimals(last.evaluation->loss(), 4), " in evaluation, ", training)
                              : training});
  int64_t updates = 0;
  for (const RoundMetrics& metrics : run.metrics) updates += metrics.updates;
  rows.push_back(
      {"updates", text(grouped(updates), " accepted, ", grouped(run.tasks.refused()), " refused")});
  rows.push_back({"traffic", text(byte_size(run.bytes_up), " up, ", byte_size(run.bytes_down), " down")});
  rows.push_back({"model_sha256", run.model_sha256});
  rows.push_back({"saved in", out});
  return text(run.stopped ? "Stopped after " : "Finished ", counted(run.rounds(), "round"), " in ",
              time_span(run.seconds), "\n", table(rows));
}

}  // namespace

Result<Report> simulate_command(const SimulateOptions& options) {
  if (options.out.empty()) return invalid("--out needs the name of a folder");
  const Job job = RP_TRY(load_job(options.job, options.overrides));
  std::optional<InterruptWatch> watch;
  std::optional<Progress> progress;
  std::string accuracy;

  SimulationOptions settings{.threads = options.threads, .out = options.out, .overwrite = options.overwrite};
  settings.on_start = [&](const Setup& setup, int threads) {
    // Until now there was nothing to save, and Ctrl-C could simply end the process.
    watch.emplace();
    announce(setup, threads);
    progress.emplace("round", job.federation.rounds);
  };
  settings.on_round = [&](const RoundMetrics& metrics) {
    if (metrics.evaluation && metrics.evaluation->accuracy()) {
      accuracy = "  accuracy " + percent(*metrics.evaluation->accuracy());
    }
    if (metrics.train_loss)
      progress->show(metrics.round, text("loss ", decimals(*metrics.train_loss, 4), accuracy));
  };
  settings.cancelled = [&] { return watch && InterruptWatch::interrupted(); };

  const Simulation run = RP_TRY(simulate(job, std::move(settings)));
  progress.reset();
  for (const std::string& warning : run.warnings) say("warning: " + warning);
  return Report{summary_of(run), describe(run, options.out), run.stopped};
}

}  // namespace redpoll
