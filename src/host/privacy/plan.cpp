#include "host/privacy/plan.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "device/formats/privacy_stamp.h"
#include "host/job/device_classes.h"
#include "host/privacy/blt_fit.h"
#include "host/privacy/spend.h"

namespace redpoll {
namespace {

Error limits_are_missing(const Job& job) {
  const FederationSettings& federation = job.federation;
  const int64_t updates = federation.rounds * federation.updates_per_round;
  const int64_t devices = 20 * federation.updates_per_round;
  return invalid(job.location_of("privacy.max_participations"),
                 " is missing, and a server cannot know how many devices will come. Give the least that "
                 "fills every round: rounds * updates_per_round / (0.8 * devices), rounded up. Here that is ",
                 updates, " / (0.8 * devices), such as ", (federation.rounds + 15) / 16, " for ", devices,
                 " devices. A higher limit needs more noise, and with a lower one the job runs out of "
                 "devices. Or give their number as simulation.devices");
}

// How many of the fleet's devices are available at any one time, by the hours of its classes.
int64_t available_devices(const Job& job, int64_t devices) {
  return static_cast<int64_t>(std::ceil(static_cast<double>(devices) * available_share(job) - 1e-9));
}

// A device that has taken part must wait for `separation` rounds. In a fleet of known size, the default
// leaves a fifth of the devices free at any time: separation = 0.8 * devices / updates_per_round, so 16 for
// 1,000 devices in rounds of 50.
Result<Participation> limits_of(const Job& job, int64_t devices) {
  const FederationSettings& federation = job.federation;
  const PrivacySettings& privacy = job.privacy;
  const std::optional<int64_t> most = federation.device_reuse ? privacy.max_participations : 1;
  if (job.format == 1) {
    devices = stated_devices(job);
  } else if (devices == 0 && !most && !privacy.min_separation) {
    return limits_are_missing(job);
  } else {
    devices = available_devices(job, devices);
  }
  int64_t separation = most ? federation.rounds / *most : 1;
  if (devices > 0 && most != 1) {
    const int64_t at_work = std::max<int64_t>(0, federation.concurrency - federation.updates_per_round);
    const int64_t room = (devices - at_work) * 4 / 5 / federation.updates_per_round;
    separation = most ? std::min(separation, room) : room;
  }
  separation = std::max<int64_t>(1, privacy.min_separation.value_or(separation));
  const int64_t possible = (federation.rounds + separation - 1) / separation;
  return Participation{std::min(most.value_or(possible), possible), separation};
}

// Each node that a branch ends has fresh noise, and the nodes before its start are its parent's, which count
// there. So branches compose, whichever participations a restored state has forgotten.
int64_t nodes_of_branch(const PrivacyPlan& plan, Branch branch, bool follows_others) {
  const int64_t height = plan.tree_height;
  if (!follows_others) return max_nodes(branch.end, height, plan.limits, branch.start);
  // Each participation may be in a node of every level. The nodes that span the join, one on each level above
  // the first, may hold a participation from every branch: with k others, this branch adds at most 2k + 1 to
  // their squared sensitivity.
  const int64_t at_join = height * (2 * std::ssize(plan.lost) + 1);
  return max_participations_in(branch.end - branch.start, plan.limits) * (height + 1) + at_join;
}

// Likewise each row of Cx + z has a fresh z. A branch's rows hold its own participations, and what is carried
// over from those of its parent or, if it follows them, of every other branch.
double squared_sensitivity_of_branch(const PrivacyPlan& plan, Branch branch, bool follows_others) {
  const double of_lineage = squared_sensitivity(plan.blt, branch.end, plan.limits);
  if (branch.start == 0 && !follows_others) return of_lineage;
  const int64_t rounds = branch.end - branch.start;
  // It need not begin with a block.
  const int64_t aligned = rounds > plan.block() ? rounds + plan.block() : rounds;
  const auto before = static_cast<double>(follows_others ? plan.lost.size() : 1);
  const double norm = std::sqrt(squared_sensitivity(plan.blt, aligned, plan.limits)) +
                      before * std::sqrt(squared_carry_over(plan.blt, rounds, plan.limits));
  return follows_others ? norm * norm : std::min(norm * norm, of_lineage);
}

Mechanism mechanism_of(const PrivacyPlan& plan, const std::string& id, Branch branch) {
  Mechanism mechanism{.noise_multiplier = plan.noise_multiplier,
                      .source = id.empty() ? plan.job_id : text(plan.job_id, "/", id)};
  // An unmasker's noise goes on from the last round of any branch.
  const bool follows_others = !id.empty() && plan.unmasker_adds_noise;
  if (plan.sampling_rate > 0) {
    mechanism.sampling_rate = plan.sampling_rate;
    mechanism.times = static_cast<double>(branch.end - branch.start);
  } else if (plan.blt.is_on()) {
    mechanism.times = squared_sensitivity_of_branch(plan, branch, follows_others);
  } else {
    mechanism.times = static_cast<double>(nodes_of_branch(plan, branch, follows_others));
  }
  return mechanism;
}

// Later rounds of a block take back the noise of earlier ones, number by number. So an algorithm that changes
// the weights' basis does it between blocks, and gets short ones.
int64_t block_of_blt(const Job& job, Participation limits) {
  const int64_t rounds = job.federation.rounds;
  return algorithm_of(job).change_basis != nullptr ? std::min(rounds, limits.separation) : rounds;
}

std::vector<double> as_reals(const std::vector<int64_t>& fixed) {
  std::vector<double> reals(fixed.begin(), fixed.end());
  for (double& real : reals) real /= kBltOne;
  return reals;
}

int64_t rounds_lost(const PrivacyPlan& plan) {
  int64_t released = 0;
  for (const auto& [id, branch] : plan.lost) released += branch.end - branch.start;
  return released - plan.branch_start;
}

}  // namespace

std::vector<Mechanism> PrivacyPlan::mechanisms_after(int64_t rounds_done) const {
  std::vector<Mechanism> all = earlier;
  for (const auto& [id, other] : lost) {
    if (other.end > other.start) all.push_back(mechanism_of(*this, id, other));
  }
  if (rounds_done > branch_start) all.push_back(mechanism_of(*this, branch, {branch_start, rounds_done}));
  return all;
}

double PrivacyPlan::epsilon_after(int64_t rounds_done) const {
  return epsilon_of(mechanisms_after(rounds_done), settings.delta);
}

void PrivacyPlan::keep_to_budget() {
  if (!settings.epsilon || epsilon_after(rounds) <= *settings.epsilon) return;
  int64_t allowed = branch_start;
  for (int64_t refused = rounds; refused - allowed > 1;) {
    const int64_t middle = (allowed + refused) / 2;
    (epsilon_after(middle) <= *settings.epsilon ? allowed : refused) = middle;
  }
  rounds = allowed;
}

int64_t stated_devices(const Job& job) { return job.has("simulation.devices") ? job.simulation.devices : 0; }

Result<PrivacyPlan> plan_privacy(const Job& job, const Model* model, int64_t devices) {
  const PrivacySettings& privacy = job.privacy;
  PrivacyPlan plan{
      .settings = privacy, .rounds = job.federation.rounds, .unmasker_adds_noise = job.masking.adds_noise};
  if (model != nullptr) plan.earlier = RP_TRY(mechanisms_in(RP_TRY(stamped_spend(*model))));
  if (privacy.sampling == Sampling::kPoisson) {
    if (devices == 0)
      return invalid(job.location_of("simulation.devices"),
                     " is missing, without which Poisson sampling has no rate");
    plan.sampling_rate =
        std::min(1.0, static_cast<double>(job.federation.updates_per_round) / static_cast<double>(devices));
  } else {
    plan.limits = RP_TRY(limits_of(job, devices));
    if (privacy.mechanism == NoiseMechanism::kBlt) {
      plan.blt = fit_blt(block_of_blt(job, plan.limits), plan.limits);
    } else {
      plan.tree_height = best_tree_height(plan.rounds, plan.limits);
    }
  }
  plan.noise_multiplier = privacy.noise_multiplier.value_or(1);
  if (!privacy.epsilon) return plan;

  const double budget = *privacy.epsilon;
  const std::string given = text(job.location_of("privacy.epsilon"), " is ", budget);
  // So little room would take noise without end.
  if (const double spent = plan.epsilon_after(0); spent > 0.99 * budget)
    return invalid(given, ", but the model has already spent ", spent,
                   "; the budget is for all of its training");
  if (!privacy.noise_multiplier) {
    std::vector<Mechanism> mechanisms = plan.mechanisms_after(plan.rounds);
    const auto epsilon_at = [&](double noise) {
      mechanisms.back().noise_multiplier = noise;
      return epsilon_of(mechanisms, privacy.delta);
    };
    plan.noise_multiplier = least_noise(epsilon_at, budget);
    if (std::isinf(plan.noise_multiplier)) return invalid(given, ", which no noise reaches");
  } else {
    plan.keep_to_budget();
    if (plan.rounds == 0)
      return invalid(given, ", but one round would spend ", plan.epsilon_after(1),
                     "; raise privacy.noise_multiplier");
  }
  return plan;
}

double noise_in_running_sum(const PrivacyPlan& plan) {
  if (plan.blt.is_on()) return plan.noise_multiplier * prefix_noise(plan.blt, plan.rounds);
  // The running sum holds a node for each whole block, and one for each binary digit of the rest.
  int64_t nodes = 0;
  for (int64_t round = 1; round <= plan.rounds; ++round)
    nodes += round / plan.block() + std::popcount(static_cast<uint64_t>(round % plan.block()));
  return plan.noise_multiplier * std::sqrt(static_cast<double>(nodes) / static_cast<double>(plan.rounds));
}

Tree::Table spend_of(const PrivacyPlan& plan, int64_t rounds_done) {
  const auto unless_sampled = [&](int64_t number) { return plan.sampling_rate > 0 ? Tree() : Tree(number); };
  return {{"epsilon", plan.epsilon_after(rounds_done)},
          {"delta", plan.settings.delta},
          {"budget", plan.settings.epsilon},
          {"noise_multiplier", plan.noise_multiplier},
          {"clip_norm", plan.settings.clip_norm},
          {"rounds", rounds_done},
          {"rounds_allowed", plan.rounds},
          {"rounds_lost", rounds_lost(plan)},
          {"sampling", choice_name(plan.settings.sampling)},
          {"sampling_rate", plan.sampling_rate > 0 ? Tree(plan.sampling_rate) : Tree()},
          {"max_participations", unless_sampled(plan.limits.max_rounds)},
          {"min_separation", unless_sampled(plan.limits.separation)},
          {"mechanism", plan.sampling_rate > 0 ? Tree() : Tree(choice_name(plan.settings.mechanism))},
          {"tree_height", plan.blt.is_on() ? Tree() : unless_sampled(plan.tree_height)},
          {"blt", plan.blt.is_on() ? Tree(Tree::Table{{"decays", as_reals(plan.blt.decays)},
                                                      {"scales", as_reals(plan.blt.scales)},
                                                      {"block", plan.blt.block}})
                                   : Tree()},
          {"noise", choice_name(plan.settings.noise)}};
}

Tree stamp_of(std::span<const Mechanism> mechanisms, double delta) {
  if (mechanisms.empty()) return {};
  Tree::List listed;
  for (const Mechanism& one : mechanisms) {
    Tree::Table fields{{"noise_multiplier", one.noise_multiplier},
                       {"sampling_rate", one.sampling_rate},
                       {"times", one.times}};
    if (!one.source.empty()) fields.emplace_back("source", one.source);
    listed.emplace_back(std::move(fields));
  }
  return Tree::Table{
      {"epsilon", epsilon_of(mechanisms, delta)}, {"delta", delta}, {"mechanisms", std::move(listed)}};
}

Tree stamp_after(const std::optional<PrivacyPlan>& plan, int64_t rounds_done) {
  // Anyone with the job's seed can take seeded noise out again.
  if (!plan || plan->settings.noise == NoiseSource::kSeeded) return {};
  return stamp_of(plan->mechanisms_after(rounds_done), plan->settings.delta);
}

std::vector<std::string> assumptions_of(const PrivacyPlan& plan, const Job& job) {
  std::vector<std::string> sentences = {
      "It protects one device with all its data, against anyone who sees every version of the model. A "
      "person with several devices is protected less."};
  if (plan.sampling_rate > 0) {
    sentences.push_back(
        text("Each device joins each round by a secret chance of ", plan.sampling_rate,
             ". Only a simulation can arrange that, so this figure does not carry over to a real server."));
  } else {
    const int64_t most = plan.limits.max_rounds;
    sentences.push_back(
        text("No sampling is claimed. The server lets a device into ",
             most == 1 ? "one round"
                       : text("at most ", most, " rounds, at least ", plan.limits.separation, " apart"),
             ", and knows it by its id."));
    const PrivacySettings& given = plan.settings;
    if (!job.simulation.data.empty() && stated_devices(job) == 0 && plan.limits.max_rounds > 1 &&
        !given.min_separation)
      sentences.push_back(text(
          "These limits suit the simulated fleet. A server has the same with privacy.max_participations = ",
          plan.limits.max_rounds, " and privacy.min_separation = ", plan.limits.separation, "."));
    sentences.emplace_back(
        "It hides what a device's updates were, as if they had been zeros, and not that or when it took "
        "part.");
  }
  sentences.emplace_back(
      job.masking.adds_noise
          ? "The unmasker adds the noise, so the server sees only noisy sums, unless the two collude."
      : job.masking.is_on ? "The server is trusted to add the noise, and sees each round's exact sum."
                          : "The server is trusted to add the noise, and sees each clipped update.");
  if (job.masking.is_on)
    sentences.emplace_back(
        "Under masking only the device clips, so one that does not gives up its own protection.");
  if (job.federation.weighting == Weighting::kExamples && !job.has("federation.weight_cap"))
    sentences.emplace_back("Updates weigh the same, since federation.weight_cap is not given.");
  if (!plan.earlier.empty())
    sentences.push_back(text("It includes the epsilon of ", plan.epsilon_after(0),
                             " that the starting model ",
                             job.data_statistics.empty() ? "" : "and data.statistics ", "had spent."));
  sentences.emplace_back(
      "It does not cover first weights that have no privacy stamp, the evaluation data, or the choice among "
      "several runs.");
  if (plan.settings.noise == NoiseSource::kSeeded)
    sentences.emplace_back(
        "The noise follows from the job's seed, so the model has NO privacy: the run only shows its cost.");
  return sentences;
}

}  // namespace redpoll
