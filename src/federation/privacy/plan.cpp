#include "federation/privacy/plan.h"

#include <algorithm>
#include <cmath>

namespace redpoll {
namespace {

constexpr const char* kSpendKey = "redpoll.privacy";

Result<std::vector<Mechanism>> earlier_mechanisms(const Model& model) {
  std::vector<Mechanism> mechanisms;
  if (!model.metadata.contains(kSpendKey)) return mechanisms;
  const Error damaged = invalid("the model's record of the privacy that it has spent is damaged");
  const Tree spend = recorded_spend(model);
  const auto* listed = spend.find_as<Tree::List>("mechanisms");
  if (listed == nullptr) return damaged;
  for (const Tree& item : *listed) {
    const auto number = [&](const char* key) {
      return item.find(key) != nullptr ? item.find(key)->number().value_or(0) : 0;
    };
    if (number("noise_multiplier") < 1e-6 || number("sampling_rate") <= 0 || number("times") < 1 ||
        number("times") > 1e9)
      return damaged;
    mechanisms.push_back(
        {number("noise_multiplier"), number("sampling_rate"), std::llround(number("times"))});
  }
  return mechanisms;
}

// Where the job says how many devices there are, a fifth of them is always free to come.
Participation limits_of(const Job& job) {
  const FederationSettings& federation = job.federation;
  const PrivacySettings& privacy = job.privacy;
  const std::optional<int64_t> most = federation.device_reuse ? privacy.max_participations : 1;
  int64_t separation = most ? federation.rounds / *most : 1;
  if (job.has("simulation.devices") && most != 1) {
    const int64_t at_work = std::max<int64_t>(0, federation.concurrency - federation.updates_per_round);
    const int64_t room = (job.simulation.devices - at_work) * 4 / 5 / federation.updates_per_round;
    separation = most ? std::min(separation, room) : room;
  }
  separation = std::max<int64_t>(1, privacy.min_separation.value_or(separation));
  const int64_t possible = (federation.rounds + separation - 1) / separation;
  return {std::min(most.value_or(possible), possible), separation};
}

}  // namespace

std::vector<Mechanism> PrivacyPlan::mechanisms_after(int64_t rounds_done) const {
  std::vector<Mechanism> all = earlier;
  if (rounds_done == 0) return all;
  all.push_back(sampling_rate > 0
                    ? Mechanism{noise_multiplier, sampling_rate, rounds_done}
                    : Mechanism{noise_multiplier, 1, most_nodes(rounds_done, tree_height, limits)});
  return all;
}

double PrivacyPlan::epsilon_after(int64_t rounds_done) const {
  return epsilon_of(mechanisms_after(rounds_done), settings.delta);
}

Result<PrivacyPlan> plan_privacy(const Job& job, const Model* model, int64_t devices) {
  const PrivacySettings& privacy = job.privacy;
  PrivacyPlan plan{.settings = privacy, .rounds = job.federation.rounds};
  if (model != nullptr) plan.earlier = RP_TRY(earlier_mechanisms(*model));
  if (privacy.sampling == "poisson") {
    plan.sampling_rate =
        std::min(1.0, static_cast<double>(job.federation.updates_per_round) / static_cast<double>(devices));
  } else {
    plan.limits = limits_of(job);
    plan.tree_height = best_tree_height(plan.rounds, plan.limits);
  }
  plan.noise_multiplier = privacy.noise_multiplier.value_or(1);
  if (!privacy.epsilon) return plan;

  const double budget = *privacy.epsilon;
  const std::string given = text(job.place_of("privacy.epsilon"), " is ", budget);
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
  } else if (plan.epsilon_after(plan.rounds) > budget) {
    int64_t allowed = 0;
    for (int64_t refused = plan.rounds; refused - allowed > 1;) {
      const int64_t middle = (allowed + refused) / 2;
      (plan.epsilon_after(middle) <= budget ? allowed : refused) = middle;
    }
    if (allowed == 0)
      return invalid(given, ", but one round would spend ", plan.epsilon_after(1),
                     "; raise privacy.noise_multiplier");
    plan.rounds = allowed;
  }
  return plan;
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
          {"sampling", plan.settings.sampling},
          {"sampling_rate", plan.sampling_rate > 0 ? Tree(plan.sampling_rate) : Tree()},
          {"max_participations", unless_sampled(plan.limits.most)},
          {"min_separation", unless_sampled(plan.limits.separation)},
          {"tree_height", unless_sampled(plan.tree_height)},
          {"noise", plan.settings.noise}};
}

void record_spend(Model& model, const std::optional<PrivacyPlan>& plan, int64_t rounds_done) {
  if (plan && rounds_done == 0) return;
  model.metadata.erase(kSpendKey);
  // Anyone with the job's seed can take seeded noise out again.
  if (!plan || plan->settings.noise == "seeded") return;
  Tree::List mechanisms;
  for (const Mechanism& one : plan->mechanisms_after(rounds_done))
    mechanisms.emplace_back(Tree::Table{{"noise_multiplier", one.noise_multiplier},
                                        {"sampling_rate", one.sampling_rate},
                                        {"times", one.times}});
  model.metadata[kSpendKey] = to_json(Tree::Table{{"epsilon", plan->epsilon_after(rounds_done)},
                                                  {"delta", plan->settings.delta},
                                                  {"mechanisms", std::move(mechanisms)}});
}

Tree recorded_spend(const Model& model) {
  const auto stored = model.metadata.find(kSpendKey);
  const Result<Tree> spend = stored == model.metadata.end() ? Tree() : parse_json(stored->second);
  return spend.ok() ? *spend : Tree();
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
    sentences.push_back(text("No sampling is claimed. The server lets a device into at most ",
                             plan.limits.most, " rounds, at least ", plan.limits.separation,
                             " apart, and knows it by its id."));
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
  if (job.federation.weighting == "examples" && !job.has("federation.weight_cap"))
    sentences.emplace_back("Updates weigh the same, since federation.weight_cap is not given.");
  if (!plan.earlier.empty())
    sentences.push_back(
        text("It includes the epsilon of ", plan.epsilon_after(0), " that the starting model had spent."));
  sentences.emplace_back(
      "It does not cover the first weights, the evaluation data, the model's classes and normalisation, or "
      "the choice among several runs.");
  if (plan.settings.noise == "seeded")
    sentences.emplace_back(
        "The noise follows from the job's seed, so the model has NO privacy: the run only shows its cost.");
  return sentences;
}

}  // namespace redpoll
