#include "host/job/job_rules.h"

#include <algorithm>

#include "device/protocol/messages.h"
#include "device/update/masking.h"
#include "host/job/access_keys.h"
#include "host/job/algorithm_rules.h"
#include "host/job/schedule.h"
#include "host/job/scores.h"
#include "host/job/statistics_rules.h"

namespace redpoll {
namespace {

// A combination that cannot work, if `holds`.
struct Conflict {
  bool holds;
  const char* key;
  const char* problem;
};

Status refuse(const Job& job, std::initializer_list<Conflict> conflicts) {
  for (const Conflict& conflict : conflicts) {
    if (conflict.holds) return invalid(job.location_of(conflict.key), " ", conflict.problem);
  }
  return {};
}

Status check_privacy(const Job& job) {
  const PrivacySettings& privacy = job.privacy;
  const FederationSettings& federation = job.federation;
  const bool samples = privacy.sampling == Sampling::kPoisson;
  return refuse(
      job,
      {
          {privacy.clip_norm == 0, "privacy.clip_norm",
           "is missing: without a bound on each update, no noise hides it"},
          {!job.has("privacy.delta"), "privacy.delta",
           "is missing: it should be well below one over the number of devices, such as 1e-6"},
          {!privacy.epsilon && !privacy.noise_multiplier, "privacy.epsilon",
           "is missing: give it, or privacy.noise_multiplier, or both"},
          {federation.rounds > kMaxPrivateRounds, "federation.rounds",
           "must be at most 1,000,000 with [privacy]"},
          {job.robustness.rule != MeanRule::kMean, "robustness.rule",
           "cannot go with [privacy], whose bound holds only for a sum"},
          {job.robustness.norm_bound.has_value(), "robustness.norm_bound",
           "has no effect with [privacy], whose clip_norm does the same"},
          {job.has("robustness.outliers"), "robustness.outliers",
           "has no effect with [privacy], whose clip_norm bounds every update"},
          {samples && federation.is_async(), "privacy.sampling",
           "is 'poisson', which needs synchronous rounds"},
          {samples && job.masking.is_on, "privacy.sampling",
           "is 'poisson', whose rounds may fall below the threshold of [masking]"},
          {samples && (!federation.device_reuse || federation.min_gap > Duration(0)), "privacy.sampling",
           "is 'poisson', which must be free to draw any device in any round; leave federation.device_reuse "
           "and min_gap out"},
          {samples && (!job.private_layers.empty() || job.compression.upload == Compression::kTopK),
           "privacy.sampling",
           "is 'poisson', whose bound does not hold when devices remember earlier rounds, as with private "
           "layers or top-k"},
          {samples && federation.updates_per_round > kMaxUpdates / 2, "federation.updates_per_round",
           "must be at most 32,768 with Poisson sampling"},
      });
}

Status settle_masking(Job& job) {
  MaskingSettings& masking = job.masking;
  FederationSettings& federation = job.federation;
  const bool is_narrow = job.compression.upload != Compression::kNone;
  if (!job.has("masking.threshold"))
    masking.threshold = std::max<int64_t>(2, federation.updates_per_round / 2);
  if (!job.has("federation.min_updates"))
    federation.min_updates = std::max(federation.min_updates, masking.threshold);
  if (!job.has("masking.adds_noise")) masking.adds_noise = job.privacy.is_on && job.format > 2;
  if (!masking.public_key.empty())
    RP_TRY(key_from_hex(masking.public_key).within(job.location_of("masking.public_key")));
  const bool is_url = masking.unmasker.starts_with("http://") || masking.unmasker.starts_with("https://");
  return refuse(
      job, {
               {!masking.unmasker.empty() && !is_url, "masking.unmasker",
                "must be a URL, such as https://unmasker.example.org"},
               {masking.threshold > federation.updates_per_round, "masking.threshold",
                "is at least 2, and must be at most federation.updates_per_round"},
               {federation.min_updates < masking.threshold, "federation.min_updates",
                "is below masking.threshold, and no such round could be unmasked"},
               {masking.adds_noise && !job.privacy.is_on, "masking.adds_noise", "needs [privacy]"},
               {masking.range && job.privacy.is_on, "masking.range",
                "has no effect with [privacy], whose clip_norm bounds every change"},
               {masking.range && is_narrow, "masking.range",
                "has no effect with compression.upload, under which compression.range does the same"},
               {job.serving.flare, "masking",
                "cannot go with [flare]: stock FLARE devices do not mask their updates"},
               {job.robustness.rule != MeanRule::kMean || job.robustness.norm_bound, "robustness",
                "cannot go with [masking], under which the server sees only one sum"},
               {federation.is_async() && federation.staleness_weighting != StalenessWeighting::kNone,
                "federation.staleness_weighting",
                "cannot go with [masking]: a device weighs its own update, before its staleness is known"},
               {job.compression.upload == Compression::kTopK, "compression.upload",
                "is 'topk', whose indices cannot be masked; with [masking] use int8 or int4"},
               {is_narrow && job.privacy.clipping == Clipping::kAdaptive, "privacy.clipping",
                "is 'adaptive', which does not fit the one scale of masked and compressed uploads"},
           });
}

// `[privacy]`, `[masking]`, `[compression]` and `[robustness]`. Nothing falls back to less than was asked.
Status settle_protection(Job& job) {
  FederationSettings& federation = job.federation;
  const CompressionSettings& compression = job.compression;
  const bool has_one_scale = job.masking.is_on && compression.upload != Compression::kNone;
  // Both are sized for an update of full weight, beside which the default cap would leave real ones tiny.
  if ((job.privacy.is_on || has_one_scale) && !job.has("federation.weight_cap")) federation.weight_cap = 1;
  // A masked sum hides an update only among others of like weight, and the server cannot see the weights.
  if (job.masking.is_on && job.format > 1 && !job.has("federation.weight_cap") &&
      !job.has("federation.weighting"))
    federation.weight_cap = 1;
  if (!job.masking.is_on && !job.privacy.is_on && job.format > 1 && !job.has("federation.weight_cap"))
    federation.weight_cap = kMaxExamples;
  if (!job.has("robustness.groups"))
    job.robustness.groups = std::min(job.robustness.groups, federation.updates_per_round);
  if (!job.has("privacy.mechanism") && job.format < 3) job.privacy.mechanism = NoiseMechanism::kTree;
  if (job.privacy.is_on) RP_TRY(check_privacy(job));
  if (job.masking.is_on) RP_TRY(settle_masking(job));
  const int64_t groups = job.robustness.groups;
  return refuse(
      job,
      {
          {!job.private_from.empty() && job.private_layers.empty(), "private_from",
           "has no effect without private, which names the layers"},
          {compression.range && !has_one_scale, "compression.range",
           "has no effect without [masking] and compression.upload"},
          {job.serving.flare &&
               (compression.upload != Compression::kNone || compression.download != Compression::kNone),
           "compression", "cannot go with [flare]: stock FLARE devices send and take only whole floats"},
          {job.robustness.rule != MeanRule::kMean && (groups < 3 || groups > federation.updates_per_round),
           "robustness.groups", "must be from 3 to federation.updates_per_round"},
          {(job.has("simulation.fault") || job.has("simulation.fault_scale")) &&
               !job.has("simulation.faulty"),
           "simulation.faulty", "is missing, without which no device has the fault"},
      });
}

Status settle_rounds(Job& job) {
  FederationSettings& federation = job.federation;
  if (!job.has("federation.updates_per_round")) {
    if (federation.is_async()) {
      return invalid(job.location_of("federation.updates_per_round"),
                     " is missing: an asynchronous job must say how many updates advance the model");
    }
    federation.updates_per_round = federation.concurrency;
  }
  // While a device of ordinary speed trains, about concurrency / updates_per_round rounds pass.
  if (!job.has("federation.max_staleness"))
    federation.max_staleness *= 1 + (federation.concurrency - 1) / federation.updates_per_round;
  if (federation.min_updates > federation.updates_per_round) {
    return invalid(job.location_of("federation.min_updates"), " is ", federation.min_updates,
                   ", but a round has only ", federation.updates_per_round, " updates");
  }
  if (federation.is_async() && federation.min_free_places > federation.concurrency) {
    return invalid(job.location_of("federation.min_free_places"), " is ", federation.min_free_places,
                   ", but there are only ", federation.concurrency, " client slots");
  }
  return {};
}

Status check_data(const Job& job) {
  std::vector<std::string> classes = job.data.classes;
  std::ranges::sort(classes);
  if (const auto twice = std::ranges::adjacent_find(classes); twice != classes.end())
    return invalid(job.location_of("data.classes"), " has ", quote(*twice), " twice");
  const DataOptions& data = job.data;
  for (const auto& [mean, deviation, are_as_many] :
       {std::tuple{"data.mean", "data.deviation",
                   numbers_in(data.mean).size() == numbers_in(data.deviation).size()},
        {"data.target_mean", "data.target_deviation",
         numbers_in(data.target_mean).size() == numbers_in(data.target_deviation).size()}}) {
    if (job.has(mean) != job.has(deviation)) {
      return invalid(job.location_of(job.has(mean) ? deviation : mean), " is missing: it goes with ",
                     job.has(mean) ? mean : deviation);
    }
    if (!are_as_many) return invalid(job.location_of(deviation), " must have as many numbers as ", mean);
  }
  if (job.redraw_weights && !job.initial_weights.empty())
    return invalid(job.location_of("redraw_weights"), " would discard initial_weights; give one of them");
  if (job.has("simulation.fleet") && job.has("simulation.trace"))
    return invalid(job.location_of("simulation.trace"), " replaces simulation.fleet; give one of them");
  if (job.serving.flare && !job.private_layers.empty())
    return invalid(job.location_of("private"), " cannot go with [flare], whose clients send every layer");
  return {};
}

Status check_access(const Job& job) {
  if (!job.serving.base_url.empty())
    RP_TRY(protocol::check_base_url(job.serving.base_url).within(job.location_of("devices.base_url")));
  for (const std::string& origin : job.serving.origins) {
    // Browsers write one in just this way, and it is compared as it is.
    const std::string scheme = origin.substr(0, origin.find("://"));
    const bool has_host = origin.size() > scheme.size() + 3 &&
                          origin.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789.-:[]",
                                                   scheme.size() + 3) == std::string::npos;
    if (origin == "*" || (has_host && !origin.ends_with(scheme == "https" ? ":443" : ":80"))) continue;
    return invalid(job.location_of("devices.origins"), " has ", quote(origin),
                   ", but an origin is like https://app.example.org: in lower case, with no path, closing "
                   "slash or default port");
  }
  if (job.serving.flare && !job.has("devices.access")) {
    return invalid(job.location_of("devices.access"),
                   " is missing: a job with [flare] must say \"open\", which ",
                   "lets any client join, or \"token\", which stock clients must be set up to send");
  }
  return check_access_keys(job);
}

// Reads a job's given keys again, into one with other defaults.
Result<Job> settle_again(Job job, Job fresh) {
  fresh.name = job.name;
  fresh.source = job.source;
  fresh.origins = job.origins;
  fresh.serving.flare = job.serving.flare;
  fresh.privacy.is_on = job.privacy.is_on;
  fresh.masking.is_on = job.masking.is_on;
  fresh.statistics.is_on = job.statistics.is_on;
  const OptionList given = options_of(job);
  const OptionList keys = options_of(fresh);
  for (size_t i = 0; i < keys.size(); ++i) {
    if (job.has(keys[i].name)) RP_TRY(set_field(keys[i].field, field_value(given[i].field)));
  }
  RP_TRY(settle(fresh));
  fresh.simulation = std::move(job.simulation);
  return fresh;
}

}  // namespace

Status settle(Job& job) {
  job.data.is_format_1 = job.format == 1;
  ServerOptimizer& server = job.federation.server;
  const ServerOptimizer usual = default_server_optimizer(server.rule);
  if (!job.has("federation.server_learning_rate")) server.learning_rate = usual.learning_rate;
  if (!job.has("federation.server_beta1")) server.beta1 = usual.beta1;
  RP_TRY(settle_statistics(job));
  settle_algorithm(job);
  RP_TRY(settle_rounds(job));
  return settle_protection(job);
}

Status check_together(const Job& job) {
  RP_TRY(check_access(job));
  RP_TRY(check_evaluation(job));
  RP_TRY(check_data(job));
  RP_TRY(check_algorithm(job));
  if (!validate(job.local.optimizer).ok())
    return invalid(job.location_of("local.nesterov"), " needs local.momentum above 0 and no local.dampening");
  if (job.federation.updates_per_round > kMaxUpdates) {
    return invalid(job.location_of("federation.concurrency"), " is ", job.federation.concurrency,
                   ", but a round sums at most ", kMaxUpdates, " updates; set federation.updates_per_round");
  }
  return check_schedule(job);
}

Result<Job> with_default_concurrency(const Job& job, int64_t concurrency) {
  return settle_again(job, {.format = job.format, .federation = {.concurrency = concurrency}});
}

Result<Job> in_format(const Job& job, int64_t format) {
  return job.format == format ? job : settle_again(job, {.format = format});
}

Status check_protection_for_serving(const Job& job) {
  return refuse(job, {
                         {job.privacy.sampling == Sampling::kPoisson, "privacy.sampling",
                          "is 'poisson', but a real server cannot sample from devices that come and go. "
                          "Leave it out, and the job uses DP-FTRL"},
                         {job.privacy.noise == NoiseSource::kSeeded, "privacy.noise",
                          "is 'seeded', which gives no privacy, and is only for simulations"},
                         {job.statistics.is_on && !job.has("federation.updates_per_round"),
                          "federation.updates_per_round",
                          "is missing: a statistics job on a server must say how many devices to wait for"},
                         {job.masking.is_on && job.masking.unmasker.empty(), "masking.unmasker",
                          "is missing: give the URL of a `redpoll unmasker`"},
                         {job.masking.is_on && job.masking.public_key.empty(), "masking.public_key",
                          "is missing: `redpoll unmasker --print-key` gives it"},
                     });
}

}  // namespace redpoll
