// redpoll sweep
#include "host/simulator/experiments/sweep.h"

#include <algorithm>

#include "cli/experiments/on_ranks.h"
#include "cli/output/entries.h"
#include "cli/output/format.h"
#include "cli/output/terminal.h"
#include "cli/usage.h"

namespace redpoll {
namespace {

struct SweepArguments {
  std::string job;
  std::vector<std::string> varied;
  std::vector<std::string> overrides;
  Grid grid;
  SimulationOptions shared;
};

struct SweepColumn {
  const char* key;
  const char* title;
  bool is_fraction;

  std::string format(double number) const { return is_fraction ? percent(number) : decimals(number, 4); }
};

constexpr SweepColumn kSweepColumns[] = {{"accuracy", "accuracy", true},
                                         {"r2", "r2", false},
                                         {"loss", "loss", false},
                                         {"device_accuracy", "accuracy on devices", true},
                                         {"device_loss", "loss on devices", false},
                                         {"train_loss", "training loss", false}};

std::string mean_and_deviation(const Tree& point, const SweepColumn& column) {
  const std::optional<double> mean = tree_at(tree_at(point, "mean"), column.key).number();
  const std::optional<double> deviation = tree_at(tree_at(point, "deviation"), column.key).number();
  if (!mean) return "-";
  return column.format(*mean) + (deviation ? " +- " + column.format(*deviation) : "");
}

// A column for each varied key, and for each metric that any point has.
std::string table_of_points(const Grid& grid, const Sweep& result, std::span<const Tree> points) {
  PrintedRows rows(points.size() + 1);
  std::string alignment;
  const auto add_column = [&](const std::string& title, char side, const auto& cell) {
    rows[0].push_back(title);
    alignment += side;
    for (size_t i = 0; i < points.size(); ++i) rows[i + 1].push_back(cell(i));
  };
  add_column("training", 'l', [&](size_t i) {
    const std::string baseline = text_at(points[i], "baseline");
    return baseline.empty() ? "federated" : baseline;
  });
  for (const GridAxis& axis : grid.axes) {
    if (axis.key == "seed" || axis.key == "simulation.baseline") continue;
    add_column(printable(axis.key), 'l', [&](size_t i) {
      const std::vector<GridChoice>& choices = result.points[i].choices;
      const auto found = std::ranges::find(choices, axis.key, &GridChoice::key);
      return found == choices.end() ? "-" : printable(found->written);
    });
  }
  add_column("seeds", 'r', [&](size_t i) {
    const int64_t all = std::ssize(list_at(points[i], "runs"));
    const int64_t finished = count_at(points[i], "finished");
    return finished == all ? text(all) : text(finished, " of ", all);
  });
  for (const SweepColumn& column : kSweepColumns) {
    if (std::ranges::any_of(points,
                            [&](const Tree& point) { return mean_and_deviation(point, column) != "-"; }))
      add_column(column.title, 'r', [&](size_t i) { return mean_and_deviation(points[i], column); });
  }
  return table(rows, alignment);
}

std::string outcome_of(const SweepRun& run) {
  if (!run.error.empty()) return "failed: " + printable(run.error);
  for (const SweepColumn& column : kSweepColumns) {
    if (const std::optional<double> number = tree_at(run.summary, column.key).number())
      return text(column.title, " ", column.format(*number));
  }
  return "finished";
}

Result<Report> sweep_on(Ranks& ranks, const SweepArguments& arguments) {
  Grid grid = arguments.grid;
  for (const std::string& written : arguments.varied) grid.axes.push_back(RP_TRY(parse_axis(written)));
  grid.load = [&](std::vector<std::string> overrides) {
    overrides.insert(overrides.begin(), arguments.overrides.begin(), arguments.overrides.end());
    return load_job(arguments.job, std::move(overrides));
  };
  const InterruptWatch watch;
  SweepOptions options{.shared = arguments.shared};
  options.shared.ranks = &ranks;
  options.shared.cancelled = InterruptWatch::interrupted;
  size_t all = 0;
  size_t ended = 0;
  options.on_start = [&](size_t runs, size_t finished) {
    std::tie(all, ended) = std::pair(runs, finished);
    say(text(counted(static_cast<int64_t>(runs), "run"),
             ranks.count() > 1 ? text(" on ", ranks.count(), " ranks") : "",
             finished > 0 ? text(", of which ", finished, " had finished") : ""));
  };
  options.on_run = [&](const SweepRun& run) {
    say(text(ranks.count() == 1 ? text(++ended, "/", all, "  ") : "", run.name, "  ", outcome_of(run)));
  };
  const Sweep result = RP_TRY(sweep(grid, options));
  Tree summary = summary_of(result);
  for (const Tree& warning : list_at(summary, "warnings"))
    say("warning: " + printable(*warning.as<std::string>()));
  std::string printed = table_of_points(grid, result, list_at(summary, "points"));
  if (!result.report.empty()) printed += text("Wrote ", printable(result.report), "\n");
  return Report{std::move(summary), std::move(printed), result.failure};
}

Result<Report> sweep_command(const SweepArguments& arguments) {
  return on_ranks([&](Ranks& ranks) { return sweep_on(ranks, arguments); });
}

}  // namespace

void declare_sweep(Command& redpoll) {
  Command command = redpoll.command(
      "sweep", "Simulate a job over a grid of keys and seeds",
      "sweep job.toml --vary local.learning_rate=0.03,0.1,0.3 --seeds 3 --baselines --out rates");
  SweepArguments& arguments = command.runs(sweep_command);
  command.required("JOB", arguments.job, "The job file");
  command.repeated("--vary KEY=A,B", arguments.varied,
                   "Run each of these values of a job key; may be repeated");
  command.number("--seeds N", arguments.grid.seeds, int64_t{1}, kMaxSweepRuns,
                 "Run each point with N seeds, from the job's on; by default 1");
  command.flag("--baselines", arguments.grid.baselines,
               "Also train on all data in one place, and each device alone");
  command.required("--out DIR", arguments.shared.out,
                   "The folder for the runs and the report. A sweep in it goes on");
  command.number("--threads N", arguments.shared.threads, 1, 1024,
                 "For all runs together; by default, one for each processor");
  command.overrides(arguments.overrides, "federation.rounds=20");
}

}  // namespace redpoll
