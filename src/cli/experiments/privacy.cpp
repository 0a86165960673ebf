// redpoll privacy
#include <cmath>
#include <map>

#include "cli/output/format.h"
#include "cli/output/score_text.h"
#include "cli/usage.h"
#include "host/simulator/experiments/budget.h"

namespace redpoll {
namespace {

struct PrivacyOptions {
  std::string job;
  std::vector<std::string> overrides;
  FleetQuestion question;
};

std::string method_of(const PrivacyPlan& plan) {
  if (plan.sampling_rate > 0) return "Gaussian noise on a Poisson sample";
  if (plan.blt.is_on() && plan.blt.decays.empty()) return "independent Gaussian noise in each round";
  return plan.blt.is_on() ? text("DP-FTRL, with a BLT of ", counted(std::ssize(plan.blt.decays), "buffer"))
                          : text("DP-FTRL, with a tree of height ", plan.tree_height);
}

std::string bullets(const std::vector<std::string>& sentences) {
  std::string list;
  for (const std::string& sentence : sentences) list += text("- ", sentence, "\n");
  return list;
}

std::string describe_spend(const Job& job, const PrivacyPlan& plan) {
  PrintedRows rows;
  add_privacy(rows, spend_of(plan, plan.rounds));
  rows.push_back(
      {"noise multiplier", text(decimals(plan.noise_multiplier, 4),
                                job.privacy.noise_multiplier ? "" : ", the least that keeps to the budget")});
  rows.push_back(
      {"rounds", text(grouped(plan.rounds), plan.rounds < job.federation.rounds
                                                ? text(" of the job's ", grouped(job.federation.rounds),
                                                       "; one more would pass the budget")
                                                : "")});
  rows.push_back({"method", method_of(plan)});
  return text("The job ", quote(job.name), " spends\n", table(rows), "\n",
              bullets(assumptions_of(plan, job)));
}

// With two digits that count.
std::string noise_of(const Tradeoff& choice) {
  return percent(choice.noise, std::max(0, -1 - static_cast<int>(std::floor(std::log10(choice.noise)))));
}

// A row for each number of participations, and two columns for each number of rounds.
std::string table_of_choices(const std::vector<Tradeoff>& choices) {
  std::map<int64_t, size_t> columns;
  for (const Tradeoff& choice : choices) columns[choice.rounds] = 0;
  PrintedRows rows{{"participations"}};
  for (auto& [rounds, column] : columns) {
    column = rows[0].size();
    rows[0].insert(rows[0].end(), {text("  ", counted(rounds, "round"), " of"), "noise"});
  }
  for (const Tradeoff& choice : choices) {
    if (rows.back()[0] != grouped(choice.participations))
      rows.emplace_back(rows[0].size(), "-")[0] = grouped(choice.participations);
    rows.back()[columns[choice.rounds]] = grouped(choice.updates_per_round);
    rows.back()[columns[choice.rounds] + 1] = noise_of(choice);
  }
  return table(rows, std::string(rows[0].size(), 'r'));
}

std::string describe_advice(const Advice& advice) {
  const PrivacySettings& privacy = advice.job.privacy;
  const Tradeoff& best = advice.recommended;
  return text(
      "The largest rounds that ", counted(advice.devices, "device"), " can fill",
      advice.available < advice.devices ? text(" (", grouped(advice.available), " at a time)") : "",
      ", at epsilon ", privacy.epsilon.value_or(0), " and delta ", privacy.delta, "\n",
      table_of_choices(advice.choices),
      "\nParticipations are the most rounds that one device is in. Noise is what each parameter gets in a\n"
      "round's mean update, as a share of the clip norm.\n\nRecommended: ",
      counted(best.rounds, "round"), " of ", grouped(best.updates_per_round), ", with ",
      counted(best.limits.max_rounds, "participation"), " and ", noise_of(best),
      " of noise. Put these keys in the job:\n\n", advice.toml, "\n", bullets(advice.notes));
}

Result<Report> privacy_command(const PrivacyOptions& options) {
  if (options.job.empty() && options.question.devices == 0)
    return invalid("name a job file, or give --devices; see `redpoll privacy --help`");
  const Job job = RP_TRY(options.job.empty() ? job_from_tree(Tree::Table{}, {.overrides = options.overrides})
                                             : load_job(options.job, options.overrides));
  const JobBudget budget = RP_TRY(budget_of(job, std::nullopt, options.question));
  return Report{summary_of(budget),
                budget.advice ? describe_advice(*budget.advice) : describe_spend(job, budget.plan)};
}

}  // namespace

void declare_privacy(Command& redpoll) {
  Command command = redpoll.command("privacy", "Say what privacy a job gives, or recommend a setting",
                                    "privacy job.toml --devices 100000 --epsilon 2");
  PrivacyOptions& options = command.runs(privacy_command);
  FleetQuestion& question = options.question;
  command.optional("JOB", options.job, "The job file; --devices needs none");
  command.number("--devices N", question.devices, int64_t{1}, kMaxAdvisedDevices,
                 "Recommend a setting for a fleet of this size");
  command.number("--hours H", question.hours, 0.01, 24.0,
                 "Of each day that a device is available; by default those of simulation.fleet, or 24");
  command.number("--epsilon E", question.epsilon, 1e-3, 1e4, "By default the job's, or 4");
  command.number("--delta D", question.delta, 1e-12, 0.5, "By default the job's, or one to suit the fleet");
  command.number("--rounds N", question.rounds, int64_t{1}, kMaxPrivateRounds,
                 "By default the job's, or 200");
  command.number("--participations N", question.participations, int64_t{1}, kMaxPrivateRounds,
                 "The most rounds to ask of one device; by default 10");
  command.overrides(options.overrides, "privacy.noise_multiplier=1.5");
}

}  // namespace redpoll
