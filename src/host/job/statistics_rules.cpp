#include "host/job/statistics_rules.h"

#include <algorithm>
#include <cmath>

#include "device/algorithms/statistics.h"
#include "host/job/statistics_columns.h"

namespace redpoll {
namespace {

constexpr int64_t kUsualLeastDevices = 10;
constexpr int64_t kPrivateBins = 20;  // each has its own noise
constexpr int64_t kValuesInBatch = 1 << 16;
constexpr double kWidestShareError = 0.25;

Result<StatisticsLayout> layout_to_measure(const Job& job) {
  const DataDescription data = description_to_measure(job, RP_TRY(measured_columns(job)));
  const size_t numbers = data.features.empty() ? data.input_scale(0).mean.size() : 0;
  // Without all their bins, which may be far too many to list.
  const int64_t bins =
      numbers * static_cast<size_t>(job.statistics.bins) > 2 * kMaxStatisticsSums ? 0 : job.statistics.bins;
  StatisticsLayout layout = statistics_layout(data, bins);
  if (bins > 0 && layout.factors.size() <= kMaxStatisticsSums) return layout;
  return invalid(job.location_of("statistics.bins"), " is ", job.statistics.bins, ", with which the ",
                 layout.columns.size(), " columns need more than the limit of ", kMaxStatisticsSums,
                 " sums; lower it, or measure fewer columns");
}

Status settle_least_devices(Job& job) {
  FederationSettings& federation = job.federation;
  if (job.has("federation.updates_per_round") && !job.has("federation.concurrency"))
    federation.concurrency = federation.updates_per_round;
  const int64_t devices =
      job.has("federation.updates_per_round") ? federation.updates_per_round : federation.concurrency;
  if (!job.has("federation.min_updates")) {
    federation.min_updates = std::max(kUsualLeastDevices, devices / 2);
    if (devices >= kUsualLeastDevices) return {};
    return invalid(job.location_of("federation.updates_per_round"), " is ", devices,
                   ", but a statistic over fewer than ", kUsualLeastDevices,
                   " devices tells much about each of them. If they agree to that, give their number as "
                   "federation.min_updates");
  }
  if (federation.min_updates >= 2) return {};
  return invalid(job.location_of("federation.min_updates"),
                 " must be at least 2: a statistic over one device is that device's data");
}

void settle_device_sums(Job& job) {
  StatisticsSettings& statistics = job.statistics;
  if (job.privacy.is_on && !job.has("statistics.bins")) statistics.bins = kPrivateBins;
  if ((job.privacy.is_on || job.masking.is_on) && !job.has("statistics.weight_cap"))
    statistics.weight_cap = 1;
  if (job.privacy.is_on && !job.has("privacy.clip_norm")) job.privacy.clip_norm = 1;
  const double norm = job.privacy.is_on ? job.privacy.clip_norm : static_cast<double>(statistics.weight_cap);
  if (job.masking.is_on && !job.privacy.is_on && norm >= kDifferenceGrid.limit) job.masking.range = 2 * norm;
  job.local.procedure = Procedure::kStatistics;
  job.local.statistics = {statistics.bins, statistics.weight_cap, norm};
  job.local.batching = {
      .batch_size = std::clamp<int64_t>(kValuesInBatch / element_count(measured_shape(job)), 1, 256),
      .shuffle = false};
}

}  // namespace

bool is_training_key(const std::string& key) {
  const auto starts = [&](const char* start) { return key.starts_with(start); };
  if (key.starts_with("federation.")) {
    return std::ranges::none_of(
        std::array{"federation.concurrency", "federation.updates_per_round", "federation.min_updates",
                   "federation.deadline", "federation.give_up_after"},
        starts);
  }
  constexpr std::array kOfModels{"model",   "loss",   "trainable",   "initial_weights", "redraw_weights",
                                 "private", "local.", "evaluation.", "strategy."};
  constexpr std::array kOfData{"data.transforms",  "data.text",          "data.response",  "data.max_length",
                               "data.standardize", "data.mean",          "data.deviation", "data.target_",
                               "data.statistics",  "data.class_weights", "data.image_size"};
  constexpr std::array kOfUpdates{
      "compression.",          "robustness.",           "flare.",
      "masking.range",         "privacy.sampling",      "privacy.max_participations",
      "privacy.clipping",      "privacy.clip_quantile", "privacy.clip_learning_rate",
      "privacy.min_separation"};
  constexpr std::array kOfDevices{"simulation.held_out", "simulation.baseline", "simulation.fault",
                                  "devices.components", "devices.executors"};
  return std::ranges::any_of(kOfModels, starts) || std::ranges::any_of(kOfData, starts) ||
         std::ranges::any_of(kOfUpdates, starts) || std::ranges::any_of(kOfDevices, starts);
}

void ask_whole_fleet(Job& job) {
  if (!job.statistics.is_on || job.has("federation.concurrency")) return;
  const bool is_sized = job.has("simulation.devices") && job.simulation.data.empty();
  job.federation.concurrency = is_sized ? std::min(job.simulation.devices, kMaxUpdates) : kMaxUpdates;
}

Status settle_statistics(Job& job) {
  if (!job.statistics.is_on) {
    if (job.class_weights == ClassWeights::kNone || !job.data_statistics.empty()) return {};
    return invalid(job.location_of("data.class_weights"),
                   " needs data.statistics, the result of a statistics job that has counted the classes");
  }
  for (const auto& [key, origin] : job.origins) {
    if (is_training_key(key))
      return invalid(job.location_of(key),
                     " is for training, and a job with [statistics] only adds up one round");
  }
  if (job.serving.flare)
    return invalid(job.location_of("statistics"), " cannot go with [flare], whose devices only train");
  job.federation.rounds = 1;
  job.federation.device_reuse = false;
  job.federation.weighting = Weighting::kEqual;  // since each device weighs its own sums
  job.robustness.outliers = Outliers::kAccept;   // since an unusual device is part of what is measured
  settle_device_sums(job);
  RP_TRY(layout_to_measure(job));
  return settle_least_devices(job);
}

Status check_devices_outweigh_noise(const Job& job, double noise_multiplier) {
  if (!job.statistics.is_on) return {};
  // The last sum is that of a category or a bin, and the error is in devices of full weight.
  const double error = kIntervalReach * noise_multiplier / RP_TRY(layout_to_measure(job)).factors.back();
  const int64_t devices = job.federation.updates_per_round;
  if (error <= kWidestShareError * static_cast<double>(devices)) return {};
  return invalid(job.location_of("federation.updates_per_round"), " is ", devices,
                 ", which is too few devices for this noise: each share would be uncertain by ",
                 std::llround(100 * error / static_cast<double>(devices)), " percentage points. It takes ",
                 std::llround(std::ceil(error / kWidestShareError)), " devices for 25 points, and ",
                 std::llround(std::ceil(error / 0.01)),
                 " for 1; or raise privacy.epsilon, or measure fewer columns");
}

}  // namespace redpoll
