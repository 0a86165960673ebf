#include "host/privacy/advice.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "host/job/device_classes.h"
#include "host/job/job_rules.h"

namespace redpoll {
namespace {

constexpr double kDefaultEpsilon = 4;
constexpr double kFirstClipNorm = 0.1;
// Each participation costs a device's owner battery and traffic, and the noise falls only as the root of
// their number.
constexpr int64_t kDefaultParticipations = 10;
// As `Tradeoff::noise`. docs/privacy.md has the accuracies that these rest on.
constexpr double kSlightNoise = 0.001;
constexpr double kHeavyNoise = 0.005;

// As if the job's file had them.
Status set_keys(Job& job, const Tree::Table& keys) {
  const OptionList options = options_of(job);
  for (const auto& [name, value] : keys) {
    const Status set = set_field(std::ranges::find(options, name, &Option::name)->field, value);
    if (!set.ok()) return invalid(name, " ", set.error().message);
    job.origins[name] = {"the recommended setting"};
  }
  return {};
}

// A power of ten, and at most a tenth of one over the devices.
double delta_for(int64_t devices) {
  int64_t inverse = 100'000;
  while (inverse < 10 * devices) inverse *= 10;
  return 1 / static_cast<double>(inverse);
}

// The keys that all choices share.
Tree::Table budget_keys(const Job& job, const FleetQuestion& question) {
  const PrivacySettings& privacy = job.privacy;
  Tree::Table keys{
      {"federation.rounds", question.rounds.value_or(job.federation.rounds)},
      {"privacy.epsilon", question.epsilon.value_or(privacy.epsilon.value_or(kDefaultEpsilon))},
      {"privacy.delta", question.delta.value_or(privacy.is_on ? privacy.delta : delta_for(question.devices))},
      {"privacy.clip_norm", privacy.is_on ? privacy.clip_norm : kFirstClipNorm}};
  // Masked and compressed uploads have one scale, and so one norm.
  const bool may_adapt = !job.masking.is_on || job.compression.upload == Compression::kNone;
  if (!privacy.is_on && may_adapt) keys.emplace_back("privacy.clipping", "adaptive");
  if (privacy.sampling != Sampling::kNone) keys.emplace_back("privacy.sampling", "none");
  if (privacy.noise != NoiseSource::kSecure) keys.emplace_back("privacy.noise", "secure");
  return keys;
}

// Over-selection, or the overlap of asynchronous rounds, stays in proportion.
Tree::Table choice_keys(const Job& job, const Tradeoff& choice) {
  const FederationSettings& federation = job.federation;
  const int64_t concurrency =
      federation.concurrency * choice.updates_per_round / federation.updates_per_round;
  return {{"federation.concurrency", std::max<int64_t>(1, concurrency)},
          {"federation.updates_per_round", choice.updates_per_round},
          {"privacy.max_participations", choice.limits.max_rounds},
          {"privacy.min_separation", choice.limits.separation}};
}

// The unit of a number's second digit.
int64_t second_digit_of(int64_t number) {
  int64_t unit = 1;
  while (number >= 100 * unit) unit *= 10;
  return unit;
}

// Solves separation = 0.8 * (available - extra) / updates_per_round, as in plan.cpp, for the round's size.
int64_t largest_round(const FederationSettings& federation, int64_t available, int64_t separation) {
  const int64_t size = federation.updates_per_round;
  const int64_t extra = std::max<int64_t>(0, federation.concurrency - size);
  const int64_t largest = std::min(kMaxUpdates, 4 * available * size / (5 * separation * size + 4 * extra));
  return largest - largest % second_digit_of(largest);
}

int64_t smallest_round(const Job& job) {
  const auto stated = [&](const char* key, int64_t value) { return job.has(key) ? value : 0; };
  return std::max({int64_t{2}, stated("masking.threshold", job.masking.threshold),
                   stated("federation.min_updates", job.federation.min_updates)});
}

// Nothing if the fleet cannot fill even the smallest round.
Result<std::optional<Tradeoff>> largest_choice(Job job, const Model* model, int64_t available, int64_t rounds,
                                               int64_t participations) {
  const int64_t separation = (rounds + participations - 1) / participations;
  Tradeoff choice{.rounds = rounds,
                  .participations = participations,
                  .updates_per_round = largest_round(job.federation, available, separation),
                  .limits = {(rounds + separation - 1) / separation, separation}};
  if (choice.updates_per_round < smallest_round(job)) return std::optional<Tradeoff>();
  job.federation.rounds = rounds;
  job.privacy.max_participations = choice.limits.max_rounds;
  job.privacy.min_separation = separation;
  const PrivacyPlan plan = RP_TRY(plan_privacy(job, model, 0));
  choice.noise_multiplier = plan.noise_multiplier;
  // Independent noise of deviation 1 has a variance of t after t rounds, and so of (rounds + 1) / 2 on
  // average.
  choice.noise = noise_in_running_sum(plan) / std::sqrt(static_cast<double>(rounds + 1) / 2) /
                 static_cast<double>(choice.updates_per_round);
  return std::optional(choice);
}

Result<std::vector<Tradeoff>> largest_choices(const Job& job, const Model* model, int64_t available,
                                              int64_t most) {
  const int64_t rounds = job.federation.rounds;
  const std::set<int64_t> lengths{(rounds + 1) / 2, rounds, std::min(2 * rounds, kMaxPrivateRounds)};
  std::vector<Tradeoff> choices;
  for (const int64_t participations : std::set<int64_t>{1, 2, 5, 10, 20, most}) {
    if (participations > 1 && !job.federation.device_reuse) break;
    for (const int64_t length : lengths) {
      if (const auto choice = RP_TRY(largest_choice(job, model, available, length, participations)))
        choices.push_back(*choice);
    }
  }
  return choices;
}

// With rounds no larger than slight noise needs, but no smaller than the job's own.
Tradeoff no_larger_than_needed(Tradeoff choice, const Job& job) {
  const double in_sum = choice.noise * static_cast<double>(choice.updates_per_round);
  const int64_t needed = std::llround(std::ceil(in_sum / kSlightNoise));
  const int64_t unit = second_digit_of(needed);
  choice.updates_per_round = std::min(choice.updates_per_round, std::max((needed + unit - 1) / unit * unit,
                                                                         job.federation.updates_per_round));
  choice.noise = in_sum / static_cast<double>(choice.updates_per_round);
  return choice;
}

std::optional<Tradeoff> best_choice(const std::vector<Tradeoff>& choices, const Job& job, int64_t most) {
  std::optional<Tradeoff> best;
  for (const Tradeoff& choice : choices) {
    if (choice.rounds != job.federation.rounds || choice.participations > most) continue;
    if (choice.noise <= kSlightNoise) return no_larger_than_needed(choice, job);
    if (!best || choice.noise < best->noise) best = choice;
  }
  return best;
}

std::string toml_of(const Tree::Table& keys) {
  std::string toml;
  for (const std::string_view table : {"federation", "privacy"}) {
    toml += text(toml.empty() ? "[" : "\n[", table, "]\n");
    for (const auto& [name, value] : keys) {
      if (name.starts_with(table)) toml += text(name.substr(table.size() + 1), " = ", to_json(value), "\n");
    }
  }
  return toml;
}

std::vector<std::string> notes_on(const Advice& advice, const PrivacySettings& given) {
  const double noise = advice.recommended.noise;
  std::vector<std::string> notes{
      noise <= kSlightNoise ? "So little noise should cost little accuracy."
      : noise <= kHeavyNoise
          ? "So much noise may cost some accuracy. More devices, participations or epsilon lower it."
          : "So much noise may cost much accuracy. The job needs more devices, participations or "
            "epsilon, or fewer rounds from a pretrained model."};
  if (!given.is_on) notes.emplace_back("The clip norm is only a first guess: simulate a few.");
  if (given.noise_multiplier) notes.emplace_back("Take privacy.noise_multiplier out of the job.");
  if (advice.available == advice.devices) {
    notes.emplace_back(
        "It takes every device to be available all day. If they are not, give their hours, or the job will "
        "wait for devices.");
  }
  return notes;
}

Result<int64_t> available_of(const Job& job, const FleetQuestion& question) {
  RP_CHECK(question.devices > 0 && question.devices <= kMaxAdvisedDevices);
  if (question.hours && !(*question.hours > 0 && *question.hours <= 24))
    return invalid("the hours of a day must be above 0 and at most 24, but are ", *question.hours);
  const double share = question.hours ? *question.hours / 24 : available_share(job);
  return static_cast<int64_t>(static_cast<double>(question.devices) * share + 1e-6);
}

}  // namespace

Result<Job> with_advised_budget(Job job, const FleetQuestion& question) {
  if (job.statistics.is_on) return invalid("a job with [statistics] has no rounds to trade against noise");
  RP_TRY(set_keys(job, budget_keys(job, question)));
  if (job.federation.rounds > kMaxPrivateRounds)
    return invalid("a private job has at most ", kMaxPrivateRounds, " rounds");
  job.privacy.is_on = true;
  job.privacy.noise_multiplier.reset();
  job.origins.erase("privacy.noise_multiplier");
  return job;
}

Result<Advice> advise(Job job, const Model* model, const FleetQuestion& question) {
  const PrivacySettings given = job.privacy;
  Advice advice{.devices = question.devices, .available = RP_TRY(available_of(job, question))};
  Tree::Table keys = budget_keys(job, question);
  job = RP_TRY(with_advised_budget(job, question));

  const int64_t most = question.participations.value_or(kDefaultParticipations);
  advice.choices = RP_TRY(largest_choices(job, model, advice.available, most));
  const std::optional<Tradeoff> best = best_choice(advice.choices, job, most);
  if (!best) {
    return invalid(advice.available, " available devices are too few for ", job.federation.rounds,
                   " rounds of at least ", smallest_round(job),
                   "; allow more participations, or fewer rounds");
  }
  advice.recommended = *best;
  std::ranges::copy(choice_keys(job, *best), std::back_inserter(keys));
  RP_TRY(set_keys(job, keys));
  RP_TRY(settle(job));
  RP_TRY(check_together(job));
  advice.toml = toml_of(keys);
  advice.job = std::move(job);
  advice.notes = notes_on(advice, given);
  return advice;
}

Tree::Table summary_of(const Advice& advice) {
  const auto figures = [](const Tradeoff& choice) {
    return Tree::Table{{"rounds", choice.rounds},
                       {"updates_per_round", choice.updates_per_round},
                       {"max_participations", choice.limits.max_rounds},
                       {"min_separation", choice.limits.separation},
                       {"noise_multiplier", choice.noise_multiplier},
                       {"noise_per_round", choice.noise}};
  };
  Tree::List choices;
  for (const Tradeoff& choice : advice.choices) choices.emplace_back(figures(choice));
  return {{"devices", advice.devices},     {"available", advice.available},
          {"choices", std::move(choices)}, {"recommended", figures(advice.recommended)},
          {"toml", advice.toml},           {"notes", advice.notes}};
}

}  // namespace redpoll
