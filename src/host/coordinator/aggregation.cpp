#include "host/coordinator/aggregation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "device/update/bounded_score.h"
#include "device/update/clipping.h"
#include "device/update/digits.h"
#include "device/update/ring.h"
#include "device/update/sparse_rows.h"
#include "host/coordinator/private_scores.h"
#include "host/coordinator/strategy.h"
#include "host/privacy/noise.h"

namespace redpoll {
namespace {

// Takes the masks away, and gives each number its sign again.
void unmask(std::vector<int64_t>& ring, const std::vector<int64_t>& masks, const MaskingTerms& terms) {
  for (size_t i = 0; i < masks.size(); ++i)
    ring[i] = static_cast<int64_t>(static_cast<uint64_t>(ring[i]) - static_cast<uint64_t>(masks[i]));
  const auto spare = static_cast<unsigned>(64 - terms.ring_bits);
  for (int64_t& number : std::span(ring).first(static_cast<size_t>(terms.narrow)))
    number = (number << spare) >> spare;
}

// Whether honest updates and their noise could add up to an unmasked sum.
bool is_within_reach(const Aggregation& plan, const UpdateSum& sum) {
  const UploadTerms& terms = plan.terms;
  const double each = terms.step > 0 ? static_cast<double>(max_steps(terms.compression))
                                     : (terms.is_private ? 2 * terms.clip_norm : kDifferenceGrid.limit) /
                                           kDifferenceGrid.unit * kFullWeight;
  constexpr double kNoiseReach = 100;  // deviations, for all of a round's noise
  const double reach =
      each * static_cast<double>(sum.updates) + kNoiseReach * static_cast<double>(terms.masking.deviation);
  return std::ranges::all_of(std::span(sum.differences).first(static_cast<size_t>(terms.masking.narrow)),
                             [&](int64_t number) { return std::fabs(static_cast<double>(number)) <= reach; });
}

// Andrew et al., "Differentially Private Learning with Adaptive Clipping", 2021.
double next_clip_norm(const PrivacySettings& settings, double norm, double mean_vote) {
  const double unclipped = std::clamp(0.5 + mean_vote / (2 * kVoteShare * settings.clip_norm), 0.0, 1.0);
  constexpr double kMinNorm = 1e-6;
  constexpr double kMaxNorm = 100;
  return std::clamp(norm * std::exp(-settings.clip_learning_rate * (unclipped - settings.clip_quantile)),
                    kMinNorm, kMaxNorm);
}

std::vector<double> robust_numbers(const std::vector<UpdateTotals>& groups,
                                   std::vector<double> UpdateTotals::*numbers, size_t trimmed) {
  std::vector<double> result((groups[0].*numbers).size());
  std::vector<double> means(groups.size());
  for (size_t i = 0; i < result.size(); ++i) {
    std::ranges::transform(groups, means.begin(),
                           [&](const UpdateTotals& group) { return (group.*numbers)[i] / group.weight; });
    std::ranges::sort(means);
    const std::span<const double> kept = std::span(means).subspan(trimmed, means.size() - 2 * trimmed);
    result[i] = std::accumulate(kept.begin(), kept.end(), 0.0) / static_cast<double>(kept.size());
  }
  return result;
}

RoundMean plain_mean(const Aggregation& aggregation, std::span<const UpdateSum> sums,
                     const RoundTally& tally) {
  int64_t weight = 0;
  for (const UpdateSum& group : sums) weight += group.weight;
  // The divisor is what the updates would weigh if fresh, so staleness shortens the step, as in FedBuff.
  const double scale = static_cast<double>(weight) / static_cast<double>(tally.fresh_weight);
  if (aggregation.groups > 1) return {robust_mean(sums, aggregation.robustness), scale};
  const Algorithm& algorithm = aggregation.algorithm;
  const bool spares_rows =
      algorithm.server_step.target<AverageStep>() != nullptr && algorithm.change_basis == nullptr;
  return {spares_rows ? touched_totals_of(sums[0]) : totals_of(sums[0]), scale};
}

}  // namespace

Rounding Aggregation::rounding() const {
  if (terms.is_private) return Rounding::kAlways;
  return terms.compression == Compression::kNone ? Rounding::kWhereHarmless : Rounding::kUnlessExtreme;
}

bool Aggregation::changes_basis_at(int64_t round) const {
  // Within a block, later rounds take back the noise of earlier ones, number by number. In another basis they
  // would add to it.
  return algorithm.change_basis != nullptr && round % (privacy ? privacy->block() : 1) == 0;
}

bool Aggregation::adds_noise(const RoundSecrets& secrets) const {
  return privacy && (terms.masking.deviation == 0 || secrets.masks->empty());
}

UploadTerms Aggregation::terms_in(const JobState& state) const {
  UploadTerms now = terms;
  if (state.clip_norm > 0) now.clip_norm = state.clip_norm;
  return now;
}

Screening Aggregation::screen(const std::string& device, const Update& update, const NamedTensors& weights,
                              const JobState& state) const {
  if (!screens_updates()) return {};
  const SizeBounds& bounds = state.sizes;
  Screening screening{size_of(update, checked, weights)};
  UpdateSize& size = screening.size;
  const double whole_norm = size.norms[0];
  size.examples = std::min(size.examples, max_examples);
  size.norms[0] = std::min(whole_norm, robustness.norm_bound.value_or(INFINITY));
  if (std::optional<std::string> objection = bounds.objection_to(size)) {
    screening.fault = {FaultKind::kOutlier, std::move(*objection)};
    return screening;
  }
  if (const double limit = bounds.clip_norm_for(device, size.examples, terms.weight_cap > 1);
      size.norms[0] > limit && algorithm.start_afresh == nullptr)
    screening.clip_norm = limit;
  if (whole_norm > 0 && bounds.may_be_new_giant(device, size.examples))
    size.sketch =
        sketch_of(update.differences, update.rows, screening.clip_norm.value_or(size.norms[0]) / whole_norm);
  return screening;
}

void Aggregation::admit(Update& update, const Screening& screening, const JobState& state) const {
  if (!admits_changed(screening)) return;
  const UploadTerms now = terms_in(state);
  clip(update, screening.clip_norm.value_or(robustness.norm_bound.value_or(now.clip_norm)));
  add_vote(update, now);
  add_score(update, now.scores);
  if (now.is_private) update.has_loss = false;
}

UpdateSize size_of(const RoundMean& mean, const UpdateLayout& layout, const NamedTensors& weights) {
  const UpdateTotals& totals = mean.totals;
  Update buffers{.counters = totals.counters, .examples = 1};
  for (const double value : totals.values)
    buffers.values.push_back(static_cast<float>(value / totals.weight));
  UpdateSize size = size_of(buffers, layout, weights);
  size.norms[0] = norm_of(std::span(totals.differences).first(layout.differences - count_extras(layout))) *
                  mean.scale / totals.weight;
  return size;
}

std::optional<std::string> find_overflow(const Aggregation& aggregation, const UpdateLayout& layout,
                                         const NamedTensors& weights, const RowSelection& changed) {
  for (size_t i = 0; i < layout.parts.size(); ++i) {
    const std::string& name = weights[i].name;
    if (layout.parts[i].kind == PartKind::kCounter) continue;
    const Tensor* before = find_tensor(aggregation.infinite_buffers, name);
    bool overflows = false;
    visit_floats(weights[i].tensor, layout.parts[i], changed, [&](std::span<const float> numbers) {
      overflows = overflows || has_diverged(numbers, before);
    });
    if (overflows) return text("training diverged, and ", quote(name), " would not be finite");
  }
  return std::nullopt;
}

UpdateTotals robust_mean(std::span<const UpdateSum> groups, const RobustnessSettings& settings) {
  std::vector<UpdateTotals> filled;
  UpdateTotals mean{.counters = groups[0].counters, .weight = 1};
  for (const UpdateSum& group : groups) {
    if (group.updates == 0) continue;
    filled.push_back(totals_of(group));
    std::ranges::transform(mean.counters, group.counters, mean.counters.begin(), std::ranges::max);
  }
  const size_t to_median = (filled.size() - 1) / 2;
  const size_t trimmed =
      settings.rule == MeanRule::kMedian
          ? to_median
          : std::min(to_median,
                     static_cast<size_t>(std::ceil(settings.trim * static_cast<double>(filled.size()))));
  mean.differences = robust_numbers(filled, &UpdateTotals::differences, trimmed);
  mean.values = robust_numbers(filled, &UpdateTotals::values, trimmed);
  return mean;
}

Result<RoundMean> mean_of_round(const Aggregation& aggregation, const UpdateLayout& layout,
                                std::span<const UpdateSum> sums, const RoundSecrets& secrets,
                                NoiseBuffers noise_buffers, JobState& state) {
  const UploadTerms terms = aggregation.terms_in(state);
  if (!terms.is_masked() && !aggregation.privacy) return plain_mean(aggregation, sums, state.round);

  UpdateSum sum = sums[0];
  make_dense(sum);
  RoundMean mean{{.counters = sum.counters}};
  UpdateTotals& totals = mean.totals;
  const double unit = ring_grid(terms).unit;
  const auto add_noise = [&]() -> Status {
    if (!aggregation.adds_noise(secrets)) return {};
    const PrivacyPlan& plan = *aggregation.privacy;
    const int64_t round = aggregation.open_round(state);
    const Key& seed = secrets.noise_seed.value();
    if (!plan.blt.is_on()) {
      add_round_noise(sum.differences, aggregation.deviation, plan.tree_height, round, seed,
                      state.noise_seeds);
      return {};
    }
    RP_TRY(add_blt_noise(sum.differences, aggregation.deviation, plan.blt, round, seed, noise_buffers));
    mean.noise_buffers = std::make_shared<const NoiseBuffers>(std::move(noise_buffers));
    return {};
  };
  if (terms.is_masked()) {
    unmask(sum.differences, *secrets.masks, terms.masking);
    std::optional<WideTotals> wide =
        terms.is_private ? WideTotals() : wide_totals_of(sum.differences, sum.updates, terms, layout);
    sum.differences.resize(static_cast<size_t>(terms.masking.narrow));
    if (!wide || !is_within_reach(aggregation, sum)) {
      // The noise moves on all the same, since the guarantee counts on each round's place in it.
      RP_TRY(add_noise());
      mean.spoiled = "its unmasked sum is none that honest devices give";
      return mean;
    }
    totals.values = std::move(wide->values);
    totals.weight = static_cast<double>(wide->weight);
    if (terms.masks_counters) totals.counters = std::move(wide->counters);
    state.round.examples = wide->examples;
    state.round.loss_sum = wide->loss;
    if (terms.step > 0) mean.scale = terms.step / unit * kFullWeight;
  }
  RP_TRY(add_noise());
  totals.differences.resize(sum.differences.size());
  add_digit_sums(totals.differences, sum.differences, unit, 0);
  if (!aggregation.privacy) return mean;

  add_to_score_window(aggregation, sum.differences, state);
  totals.weight = static_cast<double>(aggregation.divisor * kFullWeight);
  if (terms.first_clip_norm > 0) {
    mean.scale = terms.clip_norm / terms.first_clip_norm;
    state.clip_norm = next_clip_norm(aggregation.privacy->settings, terms.clip_norm,
                                     totals.differences[layout.differences] / totals.weight);
  }
  return mean;
}

}  // namespace redpoll
