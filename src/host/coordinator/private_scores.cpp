#include "host/coordinator/private_scores.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "device/data/labels/labels.h"
#include "device/update/bounded_score.h"
#include "device/update/ring.h"
#include "host/job/scores.h"

namespace redpoll {
namespace {

// Four times the squared error of always predicting a standardised target's mean.
constexpr double kUsualMaxLoss = 4;

// Guessing among n classes has a loss of ln n. A whole number is the same on a server as where the job was
// signed.
std::optional<double> default_max_loss(const Model& model, const Labels& labels) {
  if (labels.is_classifier())
    return std::max(kUsualMaxLoss, std::ceil(2 * std::log(static_cast<double>(labels.classes.value_or(2)))));
  return model.data.target_scale.deviation.empty() ? std::nullopt : std::optional(kUsualMaxLoss);
}

std::optional<double> default_max_error(const Model& model) {
  const auto& deviations = model.data.target_scale.deviation;
  return deviations.empty() ? std::nullopt : std::optional<double>(2 * std::ranges::max(deviations));
}

Status check_metrics_are_scored(const Job& job, const ScoreTerms& terms) {
  const std::string other =
      terms.metric == ScoredMetric::kNone ? "" : text("device_", choice_name(terms.metric));
  for (const auto& [key, name] : {std::pair{"evaluation.target_metric", job.evaluation.target_metric},
                                  {"evaluation.best_metric", job.evaluation.best_metric}}) {
    if (!is_on_devices(name) || name == "device_loss" || name == other) continue;
    return invalid(job.location_of(key), " is ", quote(name), ", but this private job has only device_loss",
                   other.empty() ? "" : ", " + other,
                   other.empty() && name.ends_with("error") ? "; set evaluation.max_error" : "");
  }
  return {};
}

Result<ScoreTerms> score_bounds(const Job& job, const Model& model) {
  const EvaluationSettings& evaluation = job.evaluation;
  const Labels labels = labels_of(model);
  const std::optional<double> max_loss =
      evaluation.max_loss ? evaluation.max_loss : default_max_loss(model, labels);
  if (!max_loss) {
    return invalid(job.location_of("evaluation.max_loss"),
                   " is missing: with [privacy] a device's score needs a bound, and this model's loss has no "
                   "known scale. Give a loss that few devices will exceed");
  }
  ScoreTerms terms{.max_loss = *max_loss};
  if (labels.is_classifier()) terms.metric = ScoredMetric::kAccuracy;
  if (labels.kind == LabelKind::kNumber) {
    terms.max_error = evaluation.max_error.value_or(default_max_error(model).value_or(0));
    if (terms.max_error > 0) terms.metric = ScoredMetric::kError;
  } else if (evaluation.max_error) {
    return invalid(job.location_of("evaluation.max_error"), " has no effect, as the model is no regression");
  }
  RP_TRY(check_metrics_are_scored(job, terms));
  return terms;
}

// The sum of the rounds after `before` up to `last` of one block. A sum from the block's start has one node
// for each set bit of its length, and the nodes that both sums have cancel.
double variance_in_tree(int64_t before, int64_t last) {
  const auto shorter = static_cast<uint64_t>(before);
  const auto longer = static_cast<uint64_t>(last);
  const int shared = std::popcount(longer >> std::bit_width(shorter ^ longer));
  return std::popcount(shorter) + std::popcount(longer) - 2 * shared;
}

// The same for a BLT. The sum is w·z, where Cᵀw has ones at those rounds. Back substitution gives w.
double variance_in_blt(const Blt& blt, int64_t before, int64_t last) {
  const auto real = [](int64_t fixed) { return std::ldexp(static_cast<double>(fixed), -kBltBits); };
  std::vector<double> buffers(blt.decays.size());
  double variance = 0;
  for (int64_t round = last; round > 0; --round) {
    double weight = round > before ? 1 : 0;
    for (size_t i = 0; i < buffers.size(); ++i) weight -= real(blt.scales[i]) * buffers[i];
    for (size_t i = 0; i < buffers.size(); ++i) buffers[i] = real(blt.decays[i]) * buffers[i] + weight;
    variance += weight * weight;
  }
  return variance;
}

// What one update of full weight adds to a sum for each copy of the number 1.
double units_of_one(const UploadTerms& terms) {
  return terms.scores.size * (terms.step > 0 ? 1 / terms.step : kFullWeight / kDifferenceGrid.unit);
}

}  // namespace

Result<ScoreTerms> plan_scores(const Job& job, const Model& model, const UpdateLayout& layout,
                               const UploadTerms& terms) {
  ScoreTerms scores = RP_TRY(score_bounds(job, model));
  scores.copies = 1;
  scores.size = kScoreShare * terms.clip_norm / std::sqrt(double{kScoreNumbers});
  if (terms.step == 0) return scores;
  const double range = terms.step * static_cast<double>(max_steps(terms.compression));
  const double copies =
      std::min(std::ceil(std::pow(scores.size / range, 2)), static_cast<double>(layout.differences));
  scores.copies = std::max<int64_t>(1, std::llround(copies));
  scores.size = std::min(range, scores.size / std::sqrt(static_cast<double>(scores.copies)));
  return scores;
}

void add_to_score_window(const Aggregation& aggregation, std::span<const int64_t> sum, JobState& state) {
  const ScoreTerms& terms = aggregation.terms.scores;
  if (!terms.is_on()) return;
  ScoreWindow& window = state.score_window;
  // A round that could not be unmasked leaves a gap, across which the noise does not cancel.
  const int64_t round = aggregation.open_round(state);
  if (window.first_round + window.rounds != round) window = {.first_round = round};
  ++window.rounds;
  const auto copies = static_cast<size_t>(terms.copies);
  const double one = units_of_one(aggregation.terms) * static_cast<double>(copies);
  sum = sum.last(kScoreNumbers * copies);
  for (size_t i = 0; i < sum.size(); ++i) window.sums[i / copies] += static_cast<double>(sum[i]) / one;
}

std::optional<NoisyScore> end_score_window(const Aggregation& aggregation,
                                           const EvaluationSettings& evaluation, int64_t last_version,
                                           JobState& state) {
  const int64_t updates = state.score_window.rounds * aggregation.divisor;
  const bool is_due = evaluation.is_due(state.version, last_version) &&
                      (updates >= evaluation.devices || state.version == last_version);
  if (updates == 0 || !is_due) return std::nullopt;
  const UploadTerms& terms = aggregation.terms;
  const ScoreWindow window = std::exchange(state.score_window, {});
  double variance = std::pow(static_cast<double>(aggregation.deviation), 2) *
                    variance_in_rounds(*aggregation.privacy, window.first_round, window.rounds);
  // Stochastic rounding adds at most a quarter for each update.
  if (terms.step > 0) variance += static_cast<double>(updates) / 4;
  return NoisyScore{window,
                    std::sqrt(variance / static_cast<double>(terms.scores.copies)) / units_of_one(terms),
                    terms.scores};
}

double variance_in_rounds(const PrivacyPlan& plan, int64_t first, int64_t rounds) {
  const int64_t block = plan.block();
  double variance = 0;
  // Each block has noise of its own.
  for (int64_t before = (first - 1) % block; rounds > 0; before = 0) {
    const int64_t last = std::min(block, before + rounds);
    variance += plan.blt.is_on() ? variance_in_blt(plan.blt, before, last) : variance_in_tree(before, last);
    rounds -= last - before;
  }
  return variance;
}

}  // namespace redpoll
