// redpoll report
#include "host/simulator/output/report.h"

#include <filesystem>

#include "base/files.h"
#include "cli/experiments/report_tables.h"
#include "cli/output/format.h"
#include "cli/usage.h"
#include "host/simulator/experiments/manifest.h"

namespace redpoll {
namespace {

constexpr size_t kMaxRuns = 1000;  // as many as a sweep has

struct ReportOptions {
  std::vector<std::string> runs;
  std::string out = "report.html";
  std::optional<double> target;
  std::string target_metric;
};

// A sweep's folder stands for those of its runs that have ended.
Result<std::vector<std::string>> run_folders(const std::vector<std::string>& given) {
  std::vector<std::string> folders;
  std::error_code ignored;
  for (const std::string& folder : given) {
    if (!std::filesystem::exists(SweepManifest::path_in(folder), ignored)) {
      folders.push_back(folder);
      continue;
    }
    const size_t before = folders.size();
    for (const std::string& name : RP_TRY(SweepManifest::read(folder)).run_names()) {
      const std::filesystem::path run = std::filesystem::path(folder) / name;
      if (std::filesystem::exists(run / "summary.json", ignored)) folders.push_back(run.string());
    }
    if (folders.size() == before) return invalid(folder, ": none of the sweep's runs has ended");
  }
  return folders;
}

Result<Report> report_command(const ReportOptions& options) {
  const std::vector<std::string> folders = RP_TRY(run_folders(options.runs));
  if (folders.empty() || folders.size() > kMaxRuns)
    return invalid("name from 1 to ", kMaxRuns, " run folders");
  if (!options.target_metric.empty() && !options.target)
    return invalid("--target-metric has no effect without --target");
  std::vector<RunRecord> runs;
  Tree::List summaries;
  for (const std::string& folder : folders) {
    runs.push_back(RP_TRY(read_run(folder)));
    summaries.emplace_back(Tree::Table{{"folder", runs.back().label}, {"summary", runs.back().summary}});
  }
  std::optional<Target> target = target_of_jobs(runs);
  if (options.target) target = RP_TRY(choose_target(runs, options.target_metric, *options.target));
  for (size_t i = 0; i < runs.size(); ++i) {
    if (target && runs[i].lacks_scores) runs[i] = RP_TRY(read_run(folders[i], target));
  }
  RP_TRY(write_file(options.out, bytes_of(report_page(runs, target))));
  return Report{
      Tree::Table{
          {"report", options.out}, {"runs", std::move(summaries)}, {"groups", groups_as_json(runs, target)}},
      text(table_of_runs(runs, target), "Wrote ", printable(options.out), "\n")};
}

}  // namespace

void declare_report(Command& redpoll) {
  Command command = redpoll.command("report", "Compare simulated runs in one page",
                                    "report runs/sync runs/async --out both.html");
  ReportOptions& options = command.runs(report_command);
  command.repeated("RUN", options.runs, "The folders of runs or of sweeps");
  command.optional("--out FILE", options.out, "By default report.html");
  command.number("--target VALUE", options.target, -kLargestFloat, kLargestFloat,
                 "Show the cost of reaching this; by default evaluation.target");
  command.optional("--target-metric NAME", options.target_metric,
                   "By default that of the jobs' target, or accuracy");
}

}  // namespace redpoll
