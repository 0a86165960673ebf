// From a job's keys to the sizes of its ring and its noise.
#include <algorithm>
#include <bit>
#include <cmath>

#include "device/update/bounded_score.h"
#include "device/update/clipping.h"
#include "device/update/ring.h"
#include "host/coordinator/aggregation.h"
#include "host/coordinator/private_scores.h"
#include "host/job/statistics_rules.h"
#include "host/privacy/noise.h"

namespace redpoll {
namespace {

// Noise exceeds this many standard deviations with a probability of 1e-32.
constexpr double kMaxNoiseDeviations = 12;

Status refuse_buffers(const Job& job, const UpdateLayout& layout) {
  const auto buffer = std::ranges::find_if(layout.parts, [](const UpdatePart& part) {
    return part.kind == PartKind::kValue || part.kind == PartKind::kCounter;
  });
  if (buffer == layout.parts.end()) return {};
  return invalid(
      job.location_of("privacy"), " cannot cover the buffer ", quote(buffer->name),
      ", which training writes. Use group or layer norm in place of batch norm; or export those layers in "
      "evaluation mode; or keep "
      R"(their statistics on the devices with private = ["*.running_*", "*.num_batches_tracked"])");
}

// The quantisation step that all devices share under masking.
Result<double> step_of(const Job& job, const UploadTerms& terms, const UpdateLayout& layout) {
  // Most numbers of a clipped update are near its norm over the root of their count, and a few far above.
  constexpr double kUsualReach = 16;
  const double usual =
      terms.clip_norm * std::min(1.0, kUsualReach / std::sqrt(static_cast<double>(layout.differences)));
  const double range =
      job.compression.range.value_or(terms.compression == Compression::kInt4 ? usual / 4 : usual);
  if (range > 0) return range / static_cast<double>(max_steps(terms.compression));
  return invalid(
      job.location_of("compression.range"),
      " is missing: under masking all devices share one scale, which needs it or privacy.clip_norm");
}

Status plan_noise(const Job& job, const UpdateLayout& layout, Aggregation& plan) {
  const auto count = static_cast<size_t>(ring_sizes(plan.terms, layout).first);
  const double sensitivity = sensitivity_of(plan.terms, count);
  double deviation = std::hypot(plan.privacy->noise_multiplier * sensitivity, kSpareDeviation);
  // The rounding of a BLT's buffers counts as more sensitivity.
  const double for_rounding = plan.privacy->noise_multiplier * rounding_share(plan.privacy->blt, count);
  if (for_rounding > 0.1)
    return invalid(
        job.location_of("federation.rounds"), " is ", job.federation.rounds,
        R"(, too many for a BLT's precision with a model of this size; use privacy.mechanism = "tree")");
  deviation = std::ceil(deviation / (1 - for_rounding));
  const double max_updates =
      job.privacy.sampling == Sampling::kPoisson ? kMaxUpdates : job.federation.updates_per_round;
  if (deviation > kMaxDeviation || max_updates * sensitivity > 0x1p62)
    return invalid(job.location_of("privacy.clip_norm"), " is ", job.privacy.clip_norm,
                   ", which with its noise is too large for the sum; lower it");
  plan.deviation = static_cast<int64_t>(deviation);
  return {};
}

// `UploadTerms::range`. A private job takes the default of 0, since its clip norm is below the default range.
double range_of(const Job& job) {
  const double asked =
      job.masking.range.value_or(std::max<double>(kDifferenceGrid.limit, job.compression.range.value_or(0)));
  const double range = std::exp2(std::ceil(std::log2(asked)));
  return job.privacy.is_on || range == kDifferenceGrid.limit ? 0 : range;
}

NamedTensors infinite_buffers_of(const Model& model, const UpdateLayout& layout) {
  NamedTensors buffers;
  for (const UpdatePart& part : layout.parts) {
    if (part.kind != PartKind::kValue) continue;
    Tensor floats(model.state[part.state_index].value.view(), DType::kFloat32);
    if (!all_below(floats.as<float>(), INFINITY)) buffers.push_back({part.name, std::move(floats)});
  }
  return buffers;
}

void plan_rows(const Job& job, const UpdateLayout& layout, Aggregation& plan) {
  const bool is_sparse = job.compression.sparse_rows && layout.has_tables();
  plan.terms.takes_rows = is_sparse && !job.masking.is_on;
  // Noise changes every row, and so does rounding each version afresh.
  plan.offers_changes = is_sparse && !job.privacy.is_on && job.compression.download == Compression::kNone;
  // Under weight decay every update has every row, and a plain sum is the quickest to store.
  if (is_sparse && job.local.optimizer.decay() == 0) return;
  for (UpdatePart& part : plan.summed.parts) part.row_size = 0;
}

void vouch_for_noise(Aggregation& plan) {
  MaskingTerms& masking = plan.terms.masking;
  // Rounded up to a float, so that replicas agree on it though their arithmetic differs in the last bit.
  const auto sensitivity =
      static_cast<float>(sensitivity_of(plan.terms, static_cast<size_t>(masking.narrow)));
  masking.sensitivity = std::nextafter(sensitivity, INFINITY);
  masking.limits = plan.privacy->limits;
}

void plan_ring(const Job& job, const UpdateLayout& layout, Aggregation& plan) {
  MaskingTerms& masking = plan.terms.masking;
  masking.unmasker_key = job.masking.public_key;
  masking.threshold = job.masking.threshold;
  plan.terms.masks_counters = job.format > 1;
  plan.terms.range = range_of(job);
  // Devices of release 0.1.0 know neither of these terms, and decline a ring of a size that they do not
  // expect.
  plan.terms.masks_digits = job.format > 1 && (layout.values > 0 || plan.terms.range > 0);
  std::tie(masking.narrow, masking.wide) = ring_sizes(plan.terms, layout);
  if (job.masking.adds_noise) {
    masking.deviation = plan.deviation;
    masking.tree_height = plan.privacy->tree_height;
    masking.blt = plan.privacy->blt;
    if (job.format > 2 || masking.blt.is_on()) vouch_for_noise(plan);
  }
  if (plan.terms.step > 0) {
    // Of a round's noise, in that of a z or a node. A BLT's is at most twice that; see `check_blt`.
    const auto variance = static_cast<double>(masking.blt.is_on() ? 2 : masking.tree_height + 1);
    const double noise = kMaxNoiseDeviations * static_cast<double>(masking.deviation) * std::sqrt(variance);
    const int64_t largest =
        job.federation.updates_per_round * max_steps(plan.terms.compression) + std::llround(noise);
    masking.ring_bits = static_cast<int64_t>(std::bit_width(static_cast<uint64_t>(largest))) + 1;
  }
  plan.checked = {};
  plan.summed = {.differences = static_cast<size_t>(masking.narrow + masking.wide)};
  if (plan.terms.masks_counters) return;
  plan.checked.counters = plan.summed.counters = layout.counters;
  std::ranges::copy_if(layout.parts, std::back_inserter(plan.checked.parts),
                       [](const UpdatePart& part) { return part.kind == PartKind::kCounter; });
}

}  // namespace

void adopt_settings(Aggregation& plan, const Job& job) {
  plan.algorithm = algorithm_of(job);
  plan.robustness = job.robustness;
  plan.bounds_outliers = job.robustness.outliers == Outliers::kRefuse && !job.privacy.is_on;
  if (job.privacy.is_on) plan.divisor = job.federation.updates_per_round;
}

Result<Aggregation> plan_aggregation(const Job& job, const Model& model, const UpdateLayout& layout,
                                     int64_t devices) {
  Aggregation plan = Aggregation::plain(layout);
  UploadTerms& terms = plan.terms;
  terms.weight_cap = job.federation.weighting == Weighting::kEqual ? 1 : job.federation.weight_cap;
  terms.compression = job.compression.upload;
  terms.keep = job.compression.keep;
  plan.download = job.compression.download;
  adopt_settings(plan, job);
  plan.population = job.federation.population.value_or(devices);
  plan.counts_participants =
      plan.population == 0 && (plan.algorithm.start_afresh != nullptr || job.strategy.has("aggregate"));
  plan.max_examples = job.federation.weight_cap;
  plan.has_exact_weights = job.format > 1 && !job.privacy.is_on && !job.masking.is_on;
  plan.infinite_buffers = infinite_buffers_of(model, layout);
  if (job.robustness.rule != MeanRule::kMean) plan.groups = job.robustness.groups;
  if (job.privacy.is_on) {
    RP_TRY(refuse_buffers(job, layout));
    plan.privacy = RP_TRY(plan_privacy(job, &model, devices));
    RP_TRY(check_devices_outweigh_noise(job, plan.privacy->noise_multiplier));
    terms.is_private = true;
    terms.clip_norm = job.privacy.clip_norm;
    if (job.privacy.clipping == Clipping::kAdaptive) terms.first_clip_norm = terms.clip_norm;
    plan.summed.differences = static_cast<size_t>(ring_sizes(terms, layout).first);
  }
  if (job.masking.is_on && terms.compression != Compression::kNone)
    terms.step = RP_TRY(step_of(job, terms, layout));
  if (job.privacy.is_on && job.evaluation.devices > 0) {
    terms.scores = RP_TRY(plan_scores(job, model, layout, terms));
    plan.summed.differences += static_cast<size_t>(score_length(terms.scores));
  }
  if (job.privacy.is_on) RP_TRY(plan_noise(job, layout, plan));
  plan_rows(job, layout, plan);
  if (job.masking.is_on) plan_ring(job, layout, plan);
  return plan;
}

}  // namespace redpoll
