// redpoll verify
#include <algorithm>

#include "base/files.h"
#include "cli/models/bundle.h"
#include "cli/output/format.h"
#include "host/interop/pte/files.h"

namespace redpoll {

Result<Report> verify_command(const VerifyOptions& options) {
  const Bundle bundle =
      RP_TRY(read_bundle(RP_TRY(read_file(options.file, kMaxFileBytes))).within(options.file));
  const std::vector<CaseResult> results =
      RP_TRY(verify_bundle(bundle, options.tolerance, tensors_beside(options.file)).within(options.file));

  TableRows rows{{"method", "case", "largest error", "result"}};
  Tree::List cases;
  for (const CaseResult& result : results) {
    rows.push_back({result.method, text(result.index), text(result.largest_error),
                    result.passed() ? "passed" : "failed: " + result.mismatch});
    cases.emplace_back(Tree::Table{{"method", result.method},
                                   {"case", result.index},
                                   {"largest_error", result.largest_error},
                                   {"passed", result.passed()},
                                   {"mismatch", result.passed() ? Tree() : Tree(result.mismatch)}});
  }
  const auto [rtol, atol] = options.tolerance;
  const int64_t passed = std::ranges::count_if(results, &CaseResult::passed);
  const int64_t failed = std::ssize(results) - passed;
  const std::string of_all = text(" of ", counted(std::ssize(results), "case"));
  Report report{
      Tree::Table{{"passed", failed == 0}, {"rtol", rtol}, {"atol", atol}, {"cases", std::move(cases)}},
      text(grouped(passed), of_all, " passed, with rtol ", rtol, " and atol ", atol, "\n",
           table(rows, "lrrl"))};
  if (failed > 0) {
    const CaseResult& first = *std::ranges::find_if_not(results, &CaseResult::passed);
    report.failure = invalid(options.file, ": ", grouped(failed), of_all, " failed; in method ",
                             quote(first.method), ", case ", first.index, ", ", first.mismatch);
  }
  return report;
}

}  // namespace redpoll
