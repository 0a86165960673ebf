#include "cli/cli.h"

#include <algorithm>
#include <cstdio>
#include <new>

#include "cli/output/format.h"
#include "cli/usage.h"

namespace redpoll {
namespace {

constexpr int kFailed = 1;
constexpr int kWrongUsage = 2;
constexpr int kInterrupted = 130;

// In the order of the help.
void declare_commands(Command& redpoll) {
  declare_simulate(redpoll);
  declare_sweep(redpoll);
  declare_report(redpoll);
  declare_serve(redpoll);
  declare_job(redpoll);
  declare_sign(redpoll);
  declare_state(redpoll);
  declare_device(redpoll);
  declare_unmasker(redpoll);
  declare_check(redpoll);
  declare_privacy(redpoll);
  declare_audit(redpoll);
  declare_train(redpoll);
  declare_predict(redpoll);
  declare_inspect(redpoll);
  declare_convert(redpoll);
  declare_bundle(redpoll);
  declare_verify(redpoll);
  declare_bench(redpoll);
}

Result<Report> perform(const Action& action, bool json) {
  try {
    Report report = RP_TRY(action());
    if (json && report.make_json) report.json = report.make_json();
    return report;
  } catch (const std::bad_alloc&) {
    return Error{ErrorKind::kIo, "out of memory"};
  }
}

int print(Result<Report> outcome, bool json, int failure_status) {
  Report report = outcome.ok() ? std::move(*outcome)
                               : Report{Tree::Table{{"error", outcome.error().message}}, "", outcome.error()};
  if (report.is_silent) return 0;
  const std::string output = json ? to_json(report.json) + '\n' : report.text;
  const bool written = std::fwrite(output.data(), 1, output.size(), stdout) == output.size();
  if ((std::fflush(stdout) != 0 || !written) && !report.failure) {
    report.failure = Error{ErrorKind::kIo, "cannot write to standard output"};
  }
  if (!report.failure) return 0;
  std::fprintf(stderr, "redpoll: %s\n", printable(report.failure->message).c_str());
  return report.failure->kind == ErrorKind::kCancelled ? kInterrupted : failure_status;
}

}  // namespace

int run_command_line(std::span<const std::string> arguments) {
  // Looked for here, so that arguments that do not parse get an answer in JSON too.
  const bool json = std::ranges::count(arguments, "--json") > 0;
  const Result<Action> action = parse_arguments(arguments, declare_commands);
  if (!action.ok()) return print(action.error(), json, kWrongUsage);
  return print(perform(*action, json), json, kFailed);
}

}  // namespace redpoll
