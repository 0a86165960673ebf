// redpoll audit
#include "cli/experiments/audit.h"

#include "cli/output/format.h"
#include "cli/output/terminal.h"
#include "cli/shared.h"
#include "cli/usage.h"

namespace redpoll {
namespace {

struct AuditArguments {
  std::string job;
  std::vector<std::string> overrides;
  int64_t canaries = 0;
  int threads = 0;
};

std::string verdict_of(const Audit& audit) {
  if (!audit.is_within_claim()) {
    return "The job gives away MORE than it claims. Do not rely on its guarantee, and report this as a fault "
           "in Redpoll.\n";
  }
  return text(
      "The audit found no more leakage than the job claims.",
      audit.margin
          ? text(" It would have, had the canaries stood out ", decimals(*audit.margin, 2), " times as much.")
          : "",
      "\n\n"
      "- An audit can refute a claim, and never prove one. Publish the claim, and not these estimates.\n"
      "- An estimate may pass the claim by chance. Only the lower bounds decide.\n"
      "- It tests this simulation's clipping, limits and noise. It does not test a real server or "
      "unmasker, the masks, or whether the noise can be guessed.\n");
}

std::string describe_audit(const Audit& audit) {
  const auto row = [](const char* name, const Leakage& leakage) {
    return std::vector<std::string>{name, decimals(leakage.epsilon, 2), decimals(leakage.lower_bound, 2)};
  };
  const PrintedRows rows = {
      {text("epsilon at delta ", audit.delta), "", text("at least (", percent(kAuditConfidence), " sure)")},
      {"claimed", decimals(audit.claim, 2), ""},
      row("estimated from all versions", audit.all_versions),
      row("estimated from the final model", audit.final_model)};
  return text("Audited ", counted(audit.rounds, "round"), " with ", grouped(audit.canaries),
              " canaries, each in up to ", counted(audit.max_participations, "round"), "\n",
              table(rows, "lrr"), "\n", verdict_of(audit));
}

Result<Report> audit_command(const AuditArguments& arguments) {
  const Job job = RP_TRY(load_job(arguments.job, arguments.overrides));
  AuditSetup prepared = RP_TRY(set_up_audit(job, {}, arguments.canaries));
  const Setup& setup = prepared.setup;
  const InterruptWatch watch;
  say(text(job.name, ": training ", introduce(*setup.model), " across ", counted(setup.fleet.size, "device"),
           " and ", grouped(setup.canaries.count), " canaries"));
  std::optional<Progress> progress(std::in_place, "round", setup.rounds());
  const AuditOptions options{.threads = arguments.threads,
                             .on_round = [&](int64_t done) { progress->show(done, ""); },
                             .cancelled = InterruptWatch::interrupted};
  const Audit audit = RP_TRY(run_audit(std::move(prepared), options));
  progress.reset();
  for (const std::string& warning : audit.warnings) say("warning: " + warning);
  return report_of_audit(audit);
}

}  // namespace

Report report_of_audit(const Audit& audit) {
  Report report{summary_of(audit), describe_audit(audit)};
  if (!audit.is_within_claim()) {
    report.failure = invalid("the audit failed: epsilon is at least ", decimals(audit.lower_bound(), 2),
                             ", but the job claims ", decimals(audit.claim, 2));
    report.json["error"] = report.failure->message;
  }
  return report;
}

void declare_audit(Command& redpoll) {
  Command command = redpoll.command("audit", "Measure what a private job gives away, beside its claim",
                                    "audit job.toml --canaries 2000");
  AuditArguments& arguments = command.runs(audit_command);
  command.required("JOB", arguments.job, "The job file");
  command.number("--canaries N", arguments.canaries, kMinCanaries, kMaxCanaries,
                 "Canary devices to add; by default 1,000, or as many as have a place");
  command.number("--threads N", arguments.threads, 1, 1024,
                 "Devices to train at once; by default, one for each processor");
  command.overrides(arguments.overrides, "privacy.epsilon=2");
}

}  // namespace redpoll
