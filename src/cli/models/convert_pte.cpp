#include "cli/models/convert_pte.h"

#include "base/files.h"
#include "cli/models/bundle.h"
#include "cli/output/format.h"
#include "cli/shared.h"
#include "host/interop/pte/summary.h"
#include "host/interop/pte/files.h"

namespace redpoll {

Result<std::optional<Report>> repack_program(const ConvertOptions& options) {
  const std::string extension = extension_of(options.out);
  if (extension != ".pte" && extension != ".bpte") return std::nullopt;
  if (options.batch_size > 0 || options.inference || !options.loss.empty()) return std::nullopt;
  const std::optional<Bundle> source = RP_TRY(executorch_file_at(options.in));
  if (!source) return std::nullopt;

  Tree::List lost;
  const bool keeps_cases = !source->suites.empty() && split_method(options.in).method.empty();
  if (extension == ".bpte" && !keeps_cases) {
    RP_TRY(bundle_command({.model = options.in, .out = options.out}));
  } else if (extension == ".bpte") {
    RP_TRY(write_file(options.out, RP_TRY(write_bundle(*source).within(options.in))));
  } else if (keeps_cases) {
    RP_TRY(pte::summarize(source->program).within(options.in));
    RP_TRY(write_file(options.out, source->program));
  } else {
    return std::nullopt;
  }
  std::string summary = text("Wrote the program as it is to ", printable(options.out), "\n");
  if (!source->suites.empty() && (extension == ".pte" || !keeps_cases)) {
    lost.emplace_back("the test cases");
    summary += "The file does not hold: the test cases\n";
  }
  return Report{Tree::Table{{"out", options.out}, {"left_out", std::move(lost)}}, summary};
}

Result<std::vector<std::string>> beside_the_method(const std::string& path) {
  std::vector<std::string> others;
  const std::optional<Bundle> source = RP_TRY(executorch_file_at(path));
  if (!source) return others;
  // A method that cannot even be described is another than the one that was read.
  const Result<pte::Summary> summary = pte::summarize(source->program);
  if (!summary.ok() || summary->methods.size() > 1) others.emplace_back("the other methods");
  if (summary.ok() && !summary->constants.empty()) others.emplace_back("the constant methods");
  if (!source->suites.empty()) others.emplace_back("the test cases");
  return others;
}

}  // namespace redpoll
