// A sweep's results as one tree, with the statistics over seeds.
#include <algorithm>
#include <cmath>
#include <filesystem>
#include <numeric>
#include <set>

#include "host/simulator/experiments/sweep.h"

namespace redpoll {
namespace {

// A number that any of the runs lacks, as after an overflow, has no mean. The deviation is the sample's.
void add_statistics(const std::vector<const Tree*>& summaries, Tree& point) {
  Tree::Table means;
  Tree::Table deviations;
  const auto count = static_cast<double>(summaries.size());
  for (const Tree::Entry& entry : summaries.empty() ? Tree::Table() : *summaries[0]->as<Tree::Table>()) {
    const std::string& name = entry.first;
    const std::vector<double> numbers = map_each(summaries, [&](const Tree* summary) {
      const Tree* found = summary->find(name);
      return found != nullptr ? found->number().value_or(NAN) : NAN;
    });
    const double mean = std::accumulate(numbers.begin(), numbers.end(), 0.0) / count;
    if (std::isnan(mean) || name == "seed" || name == "threads" || name == "ranks") continue;
    double squares = 0;
    for (const double number : numbers) squares += (number - mean) * (number - mean);
    means.emplace_back(name, mean);
    if (summaries.size() > 1) deviations.emplace_back(name, std::sqrt(squares / (count - 1)));
  }
  point["finished"] = summaries.size();
  point["mean"] = std::move(means);
  point["deviation"] = std::move(deviations);
}

Tree summary_of_point(const Sweep& sweep, size_t index) {
  const GridPoint& point = sweep.points[index];
  const Baseline baseline = point.job.simulation.baseline;
  Tree::List runs;
  std::vector<const Tree*> finished;
  for (const SweepRun& run : sweep.runs) {
    if (run.point != index) continue;
    if (run.status() == "finished") finished.push_back(&run.summary);
    runs.emplace_back(Tree::Table{{"seed", run.seed},
                                  {"folder", (std::filesystem::path(sweep.folder) / run.name).string()},
                                  {"status", run.status()},
                                  {"skipped", run.was_finished},
                                  {"error", run.error.empty() ? Tree() : Tree(run.error)},
                                  {"summary", run.summary}});
  }
  Tree tree = Tree::Table{{"settings", point.settings()},
                          {"baseline", baseline == Baseline::kNone ? Tree() : Tree(choice_name(baseline))}};
  add_statistics(finished, tree);
  tree["runs"] = std::move(runs);
  return tree;
}

// Each is said once, with the first run that has it.
std::vector<std::string> warnings_of(const Sweep& sweep) {
  std::vector<std::string> warnings = sweep.warnings;
  std::set<std::string> said;
  for (const SweepRun& run : sweep.runs) {
    const auto* list = run.summary.find_as<Tree::List>("warnings");
    for (size_t i = 0; list != nullptr && i < list->size(); ++i) {
      const auto* warning = (*list)[i].as<std::string>();
      if (warning != nullptr && said.insert(*warning).second)
        warnings.push_back(text(run.name, ": ", *warning));
    }
  }
  return warnings;
}

}  // namespace

Tree summary_of(const Sweep& sweep) {
  Tree::List points;
  for (size_t i = 0; i < sweep.points.size(); ++i) points.push_back(summary_of_point(sweep, i));
  Tree::Table summary{{"report", sweep.report.empty() ? Tree() : Tree(sweep.report)},
                      {"points", std::move(points)},
                      {"warnings", warnings_of(sweep)}};
  if (sweep.failure) summary.emplace_back("error", sweep.failure->message);
  return summary;
}

}  // namespace redpoll
