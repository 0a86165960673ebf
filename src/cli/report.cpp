// redpoll report
#include "simulator/report.h"

#include "base/files.h"
#include "cli/entries.h"
#include "cli/format.h"
#include "cli/usage.h"

namespace redpoll {
namespace {

constexpr size_t kMaxRuns = 50;

struct ReportOptions {
  std::vector<std::string> runs;
  std::string out = "report.html";
};

std::vector<std::string> row_of(const RunRecord& run) {
  const auto shown = [&](const char* key, const auto& format) {
    const std::optional<double> number = tree_at(run.summary, key).number();
    return number ? format(*number) : "-";
  };
  return {run.label,
          grouped(count_at(run.summary, "rounds")),
          shown("best_accuracy", [](double fraction) { return percent(fraction); }),
          shown("loss", [](double loss) { return decimals(loss, 4); }),
          shown("virtual_seconds", time_span),
          byte_size(count_at(run.summary, "bytes_up"))};
}

Result<Report> report_command(const ReportOptions& options) {
  if (options.runs.empty() || options.runs.size() > kMaxRuns)
    return invalid("name from 1 to ", kMaxRuns, " run folders");
  std::vector<RunRecord> runs;
  TableRows rows{{"run", "rounds", "best accuracy", "loss", "virtual time", "uploads"}};
  Tree::List summaries;
  for (const std::string& folder : options.runs) {
    runs.push_back(RP_TRY(read_run(folder)));
    rows.push_back(row_of(runs.back()));
    summaries.emplace_back(Tree::Table{{"folder", runs.back().label}, {"summary", runs.back().summary}});
  }
  RP_TRY(write_file(options.out, bytes_of(report_page(runs))));
  return Report{Tree::Table{{"report", options.out}, {"runs", std::move(summaries)}},
                text(table(rows, "lrrrrr"), "Wrote ", printable(options.out), "\n")};
}

}  // namespace

void declare_report(Command& redpoll) {
  Command command = redpoll.command("report", "Compare simulated runs in one page",
                                    "report runs/sync runs/async --out both.html");
  ReportOptions& options = command.runs(report_command);
  command.repeated("RUN", options.runs, "The folders of runs");
  command.optional("--out FILE", options.out, "By default report.html");
}

}  // namespace redpoll
