#include "federation/aggregation.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "federation/privacy/noise.h"
#include "update/clipping.h"
#include "update/ring.h"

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

// False if no honest updates give these.
bool take_wide_numbers(const UploadTerms& terms, const UpdateLayout& layout, UpdateSum& sum,
                       RoundTally& tally) {
  const std::span<const int64_t> wide =
      std::span(sum.differences).last(static_cast<size_t>(terms.masking.wide));
  const std::span<const int64_t> counts = wide.last(kRingCounts);
  if (counts[0] < sum.updates || counts[0] > sum.updates * kMaxWeight) return false;
  sum.values.assign(wide.begin(), wide.begin() + static_cast<ptrdiff_t>(layout.values));
  sum.weight = counts[0];
  for (size_t i = 0; terms.masks_counters && i < layout.counters; ++i) {
    const std::span<const int64_t> halves = wide.subspan(layout.values + 2 * i);
    const std::optional<int64_t> counter = mean_counter(halves[0], halves[1], sum.weight);
    if (!counter) return false;
    sum.counters.push_back(*counter);
  }
  tally.examples = std::max<int64_t>(0, counts[1]);
  tally.loss_sum = static_cast<double>(counts[2]) * kRingLossUnit;
  return true;
}

bool is_within_reach(const Aggregation& plan, const UpdateSum& sum) {
  const UploadTerms& terms = plan.terms;
  const double each = terms.step > 0 ? static_cast<double>(most_steps(terms.compression))
                                     : (terms.is_private ? 2 * terms.clip_norm : kDifferenceGrid.limit) /
                                           kDifferenceGrid.unit * kMaxWeight;
  constexpr double kNoiseReach = 100;  // deviations, for all the nodes of a round
  const double reach =
      each * static_cast<double>(sum.updates) + kNoiseReach * static_cast<double>(terms.masking.deviation);
  return std::ranges::all_of(std::span(sum.differences).first(static_cast<size_t>(terms.masking.narrow)),
                             [&](int64_t number) { return std::fabs(static_cast<double>(number)) <= reach; });
}

// Andrew et al., "Differentially Private Learning with Adaptive Clipping", 2021.
double next_clip_norm(const PrivacySettings& settings, double norm, double mean_vote) {
  const double unclipped = std::clamp(0.5 + mean_vote / (2 * kVoteShare * settings.clip_norm), 0.0, 1.0);
  constexpr double kLeast = 1e-6;
  constexpr double kMost = 100;
  return std::clamp(norm * std::exp(-settings.clip_learning_rate * (unclipped - settings.clip_quantile)),
                    kLeast, kMost);
}

std::vector<int64_t> robust_numbers(const std::vector<const UpdateSum*>& groups,
                                    std::vector<int64_t> UpdateSum::*numbers, size_t trimmed) {
  std::vector<int64_t> result((groups[0]->*numbers).size());
  std::vector<double> means(groups.size());
  for (size_t i = 0; i < result.size(); ++i) {
    std::ranges::transform(groups, means.begin(), [&](const UpdateSum* group) {
      return static_cast<double>((group->*numbers)[i]) / static_cast<double>(group->weight);
    });
    std::ranges::sort(means);
    const std::span<const double> kept = std::span(means).subspan(trimmed, means.size() - 2 * trimmed);
    result[i] = std::llround(std::accumulate(kept.begin(), kept.end(), 0.0) /
                             static_cast<double>(kept.size()) * kMaxWeight);
  }
  return result;
}

}  // namespace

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
  size.examples = std::min(size.examples, most_examples);
  size.norms[0] = std::min(whole_norm, robustness.norm_bound.value_or(INFINITY));
  if (std::optional<std::string> objection = bounds.objection_to(size)) {
    screening.fault = {FaultKind::kOutlier, std::move(*objection)};
    return screening;
  }
  if (const double limit = bounds.clip_norm_for(device, size.examples, terms.weight_cap > 1);
      size.norms[0] > limit)
    screening.clip_norm = limit;
  if (whole_norm > 0 && bounds.may_be_new_giant(device, size.examples))
    size.sketch = sketch_of(update.differences, screening.clip_norm.value_or(size.norms[0]) / whole_norm);
  return screening;
}

void Aggregation::admit(Update& update, const Screening& screening, const JobState& state) const {
  if (!admits_changed(screening)) return;
  const UploadTerms now = terms_in(state);
  clip(update, screening.clip_norm.value_or(robustness.norm_bound.value_or(now.clip_norm)));
  add_vote(update, now);
  if (now.is_private) update.has_loss = false;
}

UpdateSize size_of(const RoundMean& mean, const UpdateLayout& layout, const NamedTensors& weights) {
  const UpdateSum& sum = mean.sum;
  const auto weight = static_cast<double>(sum.weight);
  Update buffers{.counters = sum.counters, .examples = 1};
  for (const int64_t value : sum.values)
    buffers.values.push_back(static_cast<float>(static_cast<double>(value) * kValueGrid.unit / weight));
  UpdateSize size = size_of(buffers, layout, weights);
  size.norms[0] = norm_of(std::span(sum.differences).first(layout.differences)) * mean.scale *
                  kDifferenceGrid.unit / weight;
  return size;
}

UpdateSum robust_mean(std::span<const UpdateSum> groups, const RobustnessSettings& settings) {
  std::vector<const UpdateSum*> filled;
  UpdateSum mean{.counters = groups[0].counters, .weight = kMaxWeight};
  for (const UpdateSum& group : groups) {
    if (group.updates == 0) continue;
    filled.push_back(&group);
    std::ranges::transform(mean.counters, group.counters, mean.counters.begin(), std::ranges::max);
  }
  const size_t most = (filled.size() - 1) / 2;
  const size_t trimmed =
      settings.rule == "median"
          ? most
          : std::min(most,
                     static_cast<size_t>(std::ceil(settings.trim * static_cast<double>(filled.size()))));
  mean.differences = robust_numbers(filled, &UpdateSum::differences, trimmed);
  mean.values = robust_numbers(filled, &UpdateSum::values, trimmed);
  return mean;
}

RoundMean mean_of_round(const Aggregation& aggregation, const UpdateLayout& layout,
                        std::span<const UpdateSum> sums, const RoundSecrets& secrets, JobState& state) {
  const UploadTerms terms = aggregation.terms_in(state);
  RoundMean mean{aggregation.groups > 1 ? robust_mean(sums, aggregation.robustness) : sums[0]};
  UpdateSum& sum = mean.sum;
  const auto add_noise = [&](std::span<int64_t> numbers) {
    const bool unmasker_has_added = terms.masking.deviation > 0 && !secrets.masks->empty();
    if (!aggregation.privacy || unmasker_has_added) return;
    add_round_noise(numbers, aggregation.deviation, aggregation.privacy->tree_height, state.version + 1,
                    secrets.noise_seed.value(), state.noise_seeds);
  };
  if (terms.is_masked()) {
    unmask(sum.differences, *secrets.masks, terms.masking);
    if (!is_within_reach(aggregation, sum) ||
        (!terms.is_private && !take_wide_numbers(terms, layout, sum, state.round))) {
      // The tree moves on all the same, or a later round would take the noise off an earlier node's sum.
      add_noise({});
      return {.spoiled = "its unmasked sum is none that honest devices give"};
    }
    if (terms.step > 0) mean.scale = terms.step / kDifferenceGrid.unit * kMaxWeight;
  }
  if (!aggregation.privacy) {
    // The divisor is what the updates would weigh if fresh, so staleness shortens the step, as in FedBuff.
    int64_t weight = 0;
    for (const UpdateSum& group : sums) weight += group.weight;
    mean.scale *= static_cast<double>(weight) / static_cast<double>(state.round.fresh_weight);
    return mean;
  }

  add_noise(sum.differences);
  sum.weight = aggregation.divisor * kMaxWeight;
  if (terms.first_clip_norm > 0) {
    mean.scale = terms.clip_norm / terms.first_clip_norm;
    const double vote =
        static_cast<double>(sum.differences.back()) * kDifferenceGrid.unit / static_cast<double>(sum.weight);
    state.clip_norm = next_clip_norm(aggregation.privacy->settings, terms.clip_norm, vote);
  }
  return mean;
}

}  // namespace redpoll
