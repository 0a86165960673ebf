// redpoll check
#include <algorithm>
#include <numeric>

#include "cli/output/format.h"
#include "cli/output/score_text.h"
#include "cli/shared.h"
#include "cli/usage.h"
#include "device/task/memory.h"
#include "device/task/scoring.h"
#include "host/job/access_keys.h"
#include "host/job/baseline_job.h"
#include "host/setup/custom_scoring.h"
#include "host/setup/job_data.h"
#include "host/simulator/devices/cost.h"
#include "host/simulator/rounds/rounds.h"
#include "services/server/core/package.h"

namespace redpoll {
namespace {

struct CheckOptions {
  std::string job;
  std::vector<std::string> overrides;
};

struct Costs {
  TaskCost typical;
  TaskCost largest;
  std::optional<int64_t> scoring_batch_size;  // these two are absent without evaluation data
  std::optional<int64_t> scoring_bytes;
  std::vector<TaskMemory> ceilings;  // of the largest task, from no ceiling down to the least
};

// Whether the costs are those of real devices' data.
bool knows_sizes(const Setup& setup) { return setup.examples.has_value() || setup.fleet.uniform; }

// Each ceiling is half of what the one before took.
Result<std::vector<TaskMemory>> under_ceilings(const Setup& setup, const TaskCost& cost) {
  constexpr int64_t kMinArenaBytes = 16'000'000;  // less is no trouble on any phone
  const Batching& batching = setup.local.batching;
  std::vector<TaskMemory> tasks;
  for (int64_t ceiling = cost.peak_memory_bytes(); cost.arena_bytes >= kMinArenaBytes;) {
    TaskMemory task =
        RP_TRY(task_memory(*setup.model, setup.layout, corrected_optimizer(setup.local),
                           setup.batch_of(std::min(cost.examples, batching.batch_size)),
                           plan_count(cost.examples, batching), ceiling, setup.aggregation.terms));
    if (task.step.kernels.empty() || (!tasks.empty() && task.bytes >= tasks.back().bytes)) break;
    const bool is_least = task.bytes > ceiling;
    ceiling = task.bytes - task.step.arena_bytes / 2;
    tasks.push_back(std::move(task));
    if (is_least) break;
  }
  return tasks;
}

// Beside the fastest step's, judged by their arithmetic.
double relative_time(const StepProfile& step) {
  double flops = 0;
  for (const KernelProfile& kernel : step.kernels) flops += static_cast<double>(kernel.flops);
  return flops > 0 ? flops / (flops - static_cast<double>(step.repeated_flops)) : 1;
}

// Without a fleet, or under [privacy], nothing says how much a device holds, so the task is that of one
// batch.
Result<Costs> costs_of(Setup& setup) {
  const std::vector<int64_t> sizes =
      setup.sizes.empty() ? std::vector{setup.local.batching.batch_size} : setup.sizes;
  const TaskCost largest = RP_TRY(task_cost(setup, sizes.back()));
  const int64_t median = sizes[(sizes.size() - 1) / 2];
  Costs costs{median == sizes.back() ? largest : RP_TRY(task_cost(setup, median)), largest};
  costs.ceilings = RP_TRY(under_ceilings(setup, largest));
  if (setup.evaluation.empty()) return costs;
  const ScoringPlan plan = RP_TRY(plan_scoring(setup.runner->trainer(), *setup.evaluation[0]));
  costs.scoring_batch_size = plan.batch_size;
  costs.scoring_bytes = scoring_memory_bytes(*setup.model, setup.layout, plan.bytes());
  return costs;
}

bool is_for_serving(const Job& job) {
  const auto is_of_devices = [](const auto& origin) { return origin.first.starts_with("devices."); };
  return job.serving.flare || !job.masking.unmasker.empty() ||
         std::ranges::any_of(job.origins, is_of_devices);
}

std::string who_may_join(const ServingSettings& serving) {
  const char* who = serving.access == DeviceAccess::kOpen ? "any device may join"
                    : !takes_jwts(serving)                ? "devices join with the job's token"
                    : serving.token_file.empty()          ? "devices join with a JWT"
                                                          : "devices join with the job's token or a JWT";
  return text(who, serving.flare ? ", also by FLARE's protocol" : "");
}

// Of a private job, only the evaluation data may be looked at.
Status add_advice(Setup& setup) {
  std::vector<std::shared_ptr<const Dataset>> datasets;
  for (size_t i = 0; !setup.job.privacy.is_on && i < setup.sources.size(); ++i)
    datasets.push_back(RP_TRY(as_evaluated(setup.sources[i], *setup.model, setup.transform)));
  for (std::string& advice :
       RP_TRY(advice_on_data(*setup.model, datasets.empty() ? setup.evaluation : datasets)))
    setup.warnings.push_back(std::move(advice));
  return {};
}

// If every update came from a new device, while there are any. A strategy's state is not known.
int64_t bytes_of_device_state(const Setup& setup) {
  const Job& job = setup.job;
  const AlgorithmName algorithm = job.federation.algorithm;
  size_t each = job.compression.upload == Compression::kTopK ? setup.layout.differences * sizeof(float) : 0;
  if (algorithm == AlgorithmName::kScaffold || algorithm == AlgorithmName::kDitto)
    each += setup.layout.trainable() * sizeof(float);
  for (const size_t index : setup.layout.private_indices)
    each += setup.model->state[index].value.bytes().size();
  const int64_t devices = std::min(setup.fleet.size, setup.rounds() * job.federation.updates_per_round);
  constexpr double kMaxBytes = 1e18;
  return static_cast<int64_t>(std::min(kMaxBytes, static_cast<double>(each) * static_cast<double>(devices)));
}

std::vector<std::string> warnings_of(const Setup& setup) {
  std::vector<std::string> warnings = setup.warnings;
  const FederationSettings& federation = setup.job.federation;
  const int64_t idle =
      setup.fleet.uniform || !knows_sizes(setup) ? 0 : setup.fleet.size - std::ssize(setup.sizes);
  if (idle > 0) {
    warnings.push_back(text(counted(idle, "device"), " will decline every task, for want of ",
                            what_a_task_needs(setup.local.batching)));
  }
  if (federation.weighting == Weighting::kExamples && federation.weight_cap > 1 && knows_sizes(setup) &&
      setup.sizes.back() > federation.weight_cap) {
    warnings.push_back(text("the largest device will count as only ", federation.weight_cap,
                            " examples; raise federation.weight_cap to weigh it in full"));
  }
  if (const int64_t state = bytes_of_device_state(setup); state > setup.job.simulation.state_memory) {
    warnings.push_back(text("a simulation's devices may come to keep ", byte_size(state),
                            " of state, which passes simulation.state_memory and needs room on the disk"));
  }
  return warnings;
}

int64_t evaluation_examples(const Setup& setup) {
  int64_t examples = 0;
  for (const std::shared_ptr<const Dataset>& dataset : setup.evaluation) examples += dataset->size();
  return examples;
}

Tree spend_at_end(const Setup& setup) {
  const std::optional<PrivacyPlan>& privacy = setup.aggregation.privacy;
  return privacy ? Tree(spend_of(*privacy, privacy->rounds)) : Tree();
}

Tree json_of(const TaskCost& cost) {
  return Tree::Table{{"examples", cost.examples},
                     {"steps", cost.steps},
                     {"flops", cost.flops},
                     {"peak_memory_bytes", cost.peak_memory_bytes()},
                     {"arena_bytes", cost.arena_bytes},
                     {"state_bytes", cost.state_bytes},
                     {"buffer_bytes", cost.buffer_bytes}};
}

Tree json_of(const Setup& setup, const Costs& costs) {
  const Tree::List ceilings = map_each(costs.ceilings, [](const TaskMemory& task) -> Tree {
    return Tree::Table{{"peak_memory_bytes", task.bytes},
                       {"relative_time", relative_time(task.step)},
                       {"means", means_of(task.step)}};
  });
  return Tree::Table{{"ok", true},
                     {"name", setup.job.name},
                     {"model", setup.model->name},
                     {"parameters", parameter_count(*setup.model)},
                     {"trainable_parameters", parameter_count(*setup.model, true)},
                     {"devices", setup.fleet.size > 0 ? Tree(setup.fleet.size) : Tree()},
                     {"examples", setup.examples},
                     {"evaluation_examples", evaluation_examples(setup)},
                     {"rounds", setup.rounds()},
                     {"privacy", spend_at_end(setup)},
                     {"updates_per_round", setup.job.federation.updates_per_round},
                     {"batch_size", setup.local.batching.batch_size},
                     {"bytes_up", upload_bytes(setup)},
                     {"bytes_down", download_bytes(setup)},
                     {"bytes_down_once", frozen_bytes(setup)},
                     {"peak_memory_bytes", costs.largest.peak_memory_bytes()},
                     {"scoring_batch_size", costs.scoring_batch_size},
                     {"scoring_memory_bytes", costs.scoring_bytes},
                     {"flops", costs.typical.flops},
                     {"typical", json_of(costs.typical)},
                     {"largest", json_of(costs.largest)},
                     {"ceilings", ceilings},
                     {"warnings", warnings_of(setup)}};
}

std::string arithmetic(double flops) {
  for (const char* prefix : {"", "k", "M", "G"}) {
    if (flops < 1000) return text(decimals(flops, *prefix == 0 ? 0 : 1), " ", prefix, "FLOP");
    flops /= 1000;
  }
  return decimals(flops, 1) + " TFLOP";
}

std::string cost_table(const Setup& setup, const Costs& costs) {
  const bool has_fleet = knows_sizes(setup);
  const std::string down = byte_size(download_bytes(setup));
  const std::string up = byte_size(upload_bytes(setup));
  PrintedRows rows{{"", has_fleet ? "typical device" : "with one batch", "largest device"},
                   {"examples", grouped(costs.typical.examples), grouped(costs.largest.examples)},
                   {"steps", grouped(costs.typical.steps), grouped(costs.largest.steps)},
                   {"arithmetic", arithmetic(costs.typical.flops), arithmetic(costs.largest.flops)},
                   {"peak memory", byte_size(costs.typical.peak_memory_bytes()),
                    byte_size(costs.largest.peak_memory_bytes())},
                   {"download", down, down},
                   {"upload", up, up}};
  for (std::vector<std::string>& row : rows) row.resize(has_fleet ? 3 : 2);
  return table(rows, "lrr");
}

std::string text_of(const Setup& setup, const Costs& costs) {
  const FederationSettings& federation = setup.job.federation;
  PrintedRows facts{{"model", introduce(*setup.model)},
                    {"data", setup.fleet.size == 0 ? "not checked: the job has no [simulation]"
                                                   : text(setup.examples ? counted(*setup.examples, "example")
                                                                         : "private examples",
                                                          " across ", counted(setup.fleet.size, "device"))}};
  if (!setup.labels.empty()) facts.push_back({"labels", setup.labels});
  for (const auto& [name, fact] : setup.text_facts) facts.push_back({name, fact});
  if (costs.scoring_batch_size && costs.scoring_bytes) {
    facts.push_back({"evaluation", text(counted(evaluation_examples(setup), "example"), ", scored ",
                                        *costs.scoring_batch_size, " at a time in ",
                                        byte_size(*costs.scoring_bytes), " of memory")});
  }
  facts.push_back(
      {"rounds", text(grouped(setup.rounds()), " of ", counted(federation.updates_per_round, "update"))});
  add_privacy(facts, spend_at_end(setup));
  if (is_for_serving(setup.job)) facts.push_back({"serving", who_may_join(setup.job.serving)});

  std::string output = text("The job ", quote(setup.job.name), " can run.\n", table(facts),
                            "\nA task costs\n", cost_table(setup, costs));
  if (costs.ceilings.size() > 1) {
    PrintedRows rows{{"memory", "time", ""}};
    for (const TaskMemory& task : costs.ceilings)
      rows.push_back(
          {byte_size(task.bytes), decimals(relative_time(task.step), 2) + "x", means_of(task.step)});
    output += text("\nUnder a memory ceiling, the largest task takes about\n", table(rows, "rrl"));
  }
  if (frozen_bytes(setup) > 0)
    output += text("A device also downloads ", byte_size(frozen_bytes(setup)), " of frozen weights, once.\n");
  for (const std::string& warning : warnings_of(setup)) output += text("warning: ", warning, "\n");
  return output;
}

// Takes one batch of a device's examples through the job's components, as a task of each kind that the job
// has.
Status try_components(Setup& setup) {
  constexpr int64_t kMaxDevicesTried = 1000;
  const Batching& batching = setup.local.batching;
  for (int64_t device = 0; device < std::min(setup.fleet.size, kMaxDevicesTried); ++device) {
    const std::shared_ptr<const Dataset> examples = setup.fleet.data_of(device);
    if (batch_count(examples->size(), batching) == 0) continue;
    std::vector<int64_t> rows(static_cast<size_t>(std::min(examples->size(), batching.batch_size)));
    std::iota(rows.begin(), rows.end(), int64_t{0});
    DeviceTask task =
        task_for(setup, {.device = device},
                 std::make_shared<const NamedTensors>(weights_of(*setup.model, setup.layout)), nullptr);
    task.task.local.epochs = 1;
    task.task.local.steps.reset();
    task.training = task.held_out = subset(examples, std::move(rows));
    DeviceComponents components(setup);
    RP_TRY(components.train(task, *setup.runner));
    if (setup.job.evaluation.devices > 0) RP_TRY(components.evaluate(task, *setup.runner));
    break;
  }
  return {};
}

Result<Report> check_command(const CheckOptions& options) {
  const Job job = RP_TRY(load_job(options.job, options.overrides));
  RP_TRY(as_simulated(job));
  Setup setup = RP_TRY(set_up(job, {}, FleetNeed::kOptional));
  RP_TRY(check_custom_metrics(job, {}, !setup.evaluation.empty()));
  Job unsigned_job = job;  // a job is checked before it is signed
  unsigned_job.serving.signature.clear();
  unsigned_job.origins.erase("devices.signature");
  if (is_for_serving(job)) RP_TRY(package_job(unsigned_job));
  RP_TRY(check_can_assemble(setup));
  if (runs_components(setup)) RP_TRY(try_components(setup).within("a trial of the job's components"));
  RP_TRY(add_advice(setup));
  const Costs costs = RP_TRY(costs_of(setup));
  return Report{json_of(setup, costs), text_of(setup, costs)};
}

}  // namespace

void declare_check(Command& redpoll) {
  Command command = redpoll.command("check", "Check a job, and say what a task costs a device",
                                    "check job.toml --set trainable='head.*'");
  CheckOptions& options = command.runs(check_command);
  command.required("JOB", options.job, "The job file");
  command.overrides(options.overrides, "local.batch_size=32");
}

}  // namespace redpoll
