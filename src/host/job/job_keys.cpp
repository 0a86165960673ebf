// The list of a job's keys: their names, types and ranges, and where each is kept. Those of `[data]`, the
// training options of `[local]` and the server optimiser's are listed beside their own structs.
#include "device/data/transforms.h"
#include "host/job/device_classes.h"
#include "host/job/eligibility.h"
#include "host/job/statistics_columns.h"

namespace redpoll {
namespace {

constexpr size_t kDownloadCompressions = 3;  // none, fp16 and int8

Status check_list(const Tree& value) {
  if (value.as<Tree::List>() == nullptr) return invalid("must be a list");
  return {};
}

Status check_transforms(const Tree& value) {
  RP_TRY(check_list(value));
  RP_TRY(transform_entries(value).within("has a fault"));
  return {};
}

Status check_fleet(const Tree& value) {
  RP_TRY(device_classes(value));
  return {};
}

Status check_table(const Tree& value) {
  if (value.as<Tree::Table>() == nullptr) return invalid("must be a table");
  return {};
}

OptionList options_of(ScheduleSettings& schedule) {
  const Condition with_steps{"schedule", {"step"}};
  const Condition with_factor{"schedule", {"step", "exponential"}};
  const Condition with_decay{"schedule", {"cosine", "linear", "step", "exponential"}};
  return {{"schedule", ChoiceField(&schedule.kind)},
          {"warmup_rounds", IntegerField{&schedule.warmup_rounds, 0, kBillion}},
          {"decay_rounds", IntegerField{&schedule.decay_rounds, 1, kBillion}, with_steps},
          {"decay_factor", NumberField{&schedule.decay_factor, positive_up_to(1)}, with_factor},
          {"min_learning_rate", NumberField{&schedule.floor, kNonNegative}, with_decay}};
}

}  // namespace

OptionList options_of(Job& job) {
  FederationSettings& federation = job.federation;
  SimulationSettings& simulation = job.simulation;
  const Condition with_dirichlet{"simulation.split", {"dirichlet", "sizes"}};
  const Condition with_labels{"simulation.split", {"labels"}};
  const Condition with_draws{"simulation.split", {"iid", "dirichlet", "labels"}};
  const Condition by_examples{"federation.weighting", {"examples"}};
  const Condition when_async{"federation.mode", {"async"}};
  const Condition with_tokens{"devices.access", {"token"}};
  const Condition unsampled{"privacy.sampling", {"none"}};
  const Condition adapting{"privacy.clipping", {"adaptive"}};
  PrivacySettings& privacy = job.privacy;
  ServingSettings& serving = job.serving;
  ComponentSettings& components = job.components;

  OptionList keys = {
      {"name", TextField{&job.name}},
      {"seed", IntegerField{&job.seed}},
      {"model", TextField{&job.model, TextKind::kPath}},
      {"loss", TextField{&job.loss}},
      {"trainable", ListField{&job.trainable}},
      {"initial_weights", TextField{&job.initial_weights, TextKind::kPath}},
      {"redraw_weights", FlagField{&job.redraw_weights}},
      {"private", ListField{&job.private_layers}},
      {"private_from", TextField{&job.private_from}},

      {"data.transforms", TreeField{&components.transforms, check_transforms}},
      {"data.statistics", TextField{&job.data_statistics, TextKind::kPath}},
      {"data.class_weights", ChoiceField(&job.class_weights)},

      {"federation.mode", ChoiceField(&federation.mode)},
      {"federation.algorithm", ChoiceField(&federation.algorithm)},
      {"federation.population", IntegerField{&federation.population, 1, kBillion}},
      {"federation.rounds", IntegerField{&federation.rounds, 1, kBillion}},
      {"federation.concurrency", IntegerField{&federation.concurrency, 1, 1'000'000}},
      {"federation.updates_per_round", IntegerField{&federation.updates_per_round, 1, kMaxUpdates}},
      {"federation.weighting", ChoiceField(&federation.weighting)},
      {"federation.weight_cap", IntegerField{&federation.weight_cap, 1, kMaxExamples}, by_examples},
      {"federation.deadline", DurationField{&federation.deadline}},
      {"federation.min_updates", IntegerField{&federation.min_updates, 1, kMaxUpdates}},
      {"federation.staleness_weighting", ChoiceField(&federation.staleness_weighting), when_async},
      {"federation.max_staleness", IntegerField{&federation.max_staleness, 0, kBillion}, when_async},
      {"federation.min_free_places", IntegerField{&federation.min_free_places, 1, 1'000'000}, when_async},
      {"federation.device_reuse", FlagField{&federation.device_reuse}},
      {"federation.min_gap", DurationField{.value = &federation.min_gap, .may_be_zero = true}},
      {"federation.give_up_after", DurationField{&federation.give_up_after}},
      {"federation.keep_versions", IntegerField{&federation.keep_versions, 1, kBillion}},

      {"strategy.name", TextField{&job.strategy.name}},
      {"strategy.hooks", ListField{&job.strategy.hooks}},

      {"evaluation.data", TextField{&job.evaluation.data, TextKind::kPath}},
      {"evaluation.every", IntegerField{&job.evaluation.every, 1, kBillion}},
      {"evaluation.devices", IntegerField{&job.evaluation.devices, 0, 1'000'000}},
      {"evaluation.top_k", IntegerField{&job.evaluation.top_k, 1, 1'000'000}},
      {"evaluation.max_loss", NumberField{&job.evaluation.max_loss, {1e-30, kLargestFloat}}},
      {"evaluation.max_error", NumberField{&job.evaluation.max_error, {1e-30, kLargestFloat}}},
      {"evaluation.target", NumberField{&job.evaluation.target, {-kLargestFloat, kLargestFloat}}},
      {"evaluation.target_metric", TextField{&job.evaluation.target_metric}},
      {"evaluation.best_metric", TextField{&job.evaluation.best_metric}},
      {"evaluation.metrics", ListField{&job.evaluation.metrics}},
      {"evaluation.lower_is_better", ListField{&job.evaluation.lower_is_better}},

      {"simulation.data", TextField{&simulation.data, TextKind::kPath}},
      {"simulation.devices", IntegerField{&simulation.devices, 1, kBillion}},
      {"simulation.split", ChoiceField(&simulation.split)},
      {"simulation.partition", TextField{&simulation.partition, TextKind::kPath},
       Condition{"simulation.split", {"given"}}},
      {"simulation.alpha", NumberField{&simulation.alpha, {1e-6, kLargestFloat}}, with_dirichlet},
      {"simulation.examples_per_device", IntegerField{&simulation.examples_per_device, 1, kBillion},
       with_draws},
      {"simulation.labels_per_device", IntegerField{&simulation.labels_per_device, 1, 1'000'000},
       with_labels},
      {"simulation.held_out", NumberField{&simulation.held_out, kBelowOne}},
      {"simulation.fleet", TreeField{&simulation.fleet, check_fleet}},
      {"simulation.trace", TextField{&simulation.trace, TextKind::kPath}},
      {"simulation.baseline", ChoiceField(&simulation.baseline)},
      {"simulation.faulty", NumberField{&simulation.faulty, kUnitInterval}},
      {"simulation.fault", ChoiceField(&simulation.fault)},
      {"simulation.fault_scale", NumberField{&simulation.fault_scale, {-1e6, 1e6}},
       Condition{"simulation.fault", {"scaled", "noise"}}},
      {"simulation.state_memory", IntegerField{&simulation.state_memory}},
      {"simulation.checkpoint_every",
       DurationField{.value = &simulation.checkpoint_every, .may_be_zero = true}},

      {"devices.access", ChoiceField(&serving.access)},
      {"devices.token_file", TextField{&serving.token_file, TextKind::kPath}, with_tokens},
      {"devices.jwt_key", TextField{&serving.jwt_key, TextKind::kPath}, with_tokens},
      {"devices.jwt_issuer", TextField{&serving.jwt_issuer}, with_tokens},
      {"devices.jwt_audience", TextField{&serving.jwt_audience}, with_tokens},
      {"devices.jwks", TextField{&serving.jwks, TextKind::kPath}, with_tokens},
      {"devices.jwks_refresh", DurationField{&serving.jwks_refresh}, with_tokens},
      {"devices.max_per_user", IntegerField{&serving.max_per_user, 1, 1000}, with_tokens},
      {"devices.max_enrolled", IntegerField{&serving.max_enrolled, 1, kBillion}},
      {"devices.enrolment_rate", NumberField{&serving.enrolment_rate, {0, 1e9}}},
      {"devices.forget_after", DurationField{.value = &serving.forget_after, .may_be_zero = true}},
      {"devices.enrolled_from", TextField{&serving.enrolled_from}},
      {"devices.origins", ListField{&serving.origins}},
      {"devices.base_url", TextField{&serving.base_url}},
      {"devices.signature", TextField{&serving.signature, TextKind::kPath}},
      {"devices.require", TreeField{&serving.require, check_requirements}},
      {"devices.components", TreeField{&components.components, check_list}},
      {"devices.executors", TreeField{&components.executors, check_table}},
      {"devices.in_filters", TreeField{&components.in_filters, check_list}},
      {"devices.out_filters", TreeField{&components.out_filters, check_list}},
      {"devices.handlers", TreeField{&components.handlers, check_list}},
      {"flare.payload", ChoiceField(&serving.flare_payload)},

      {"privacy.clip_norm", NumberField{&privacy.clip_norm, {1e-6, 100}}},
      {"privacy.delta", NumberField{&privacy.delta, {1e-12, 0.5}}},
      {"privacy.epsilon", NumberField{&privacy.epsilon, {1e-3, 1e4}}},
      {"privacy.noise_multiplier", NumberField{&privacy.noise_multiplier, {1e-3, 1e6}}},
      {"privacy.sampling", ChoiceField(&privacy.sampling)},
      {"privacy.mechanism", ChoiceField(&privacy.mechanism), unsampled},
      {"privacy.max_participations", IntegerField{&privacy.max_participations, 1, kBillion}, unsampled},
      {"privacy.min_separation", IntegerField{&privacy.min_separation, 1, kBillion}, unsampled},
      {"privacy.clipping", ChoiceField(&privacy.clipping)},
      {"privacy.clip_quantile",
       NumberField{&privacy.clip_quantile, {.min = 0, .max = 1, .excludes_min = true, .excludes_max = true}},
       adapting},
      {"privacy.clip_learning_rate", NumberField{&privacy.clip_learning_rate, positive_up_to(10)}, adapting},
      {"privacy.noise", ChoiceField(&privacy.noise)},

      {"masking.unmasker", TextField{&job.masking.unmasker}},
      {"masking.public_key", TextField{&job.masking.public_key}},
      {"masking.threshold", IntegerField{&job.masking.threshold, 2, kMaxUpdates}},
      {"masking.adds_noise", FlagField{&job.masking.adds_noise}},
      {"masking.range", NumberField{&job.masking.range, {1e-20, 1e30}}},

      {"compression.upload", ChoiceField(&job.compression.upload)},
      {"compression.download", ChoiceField(&job.compression.download, kDownloadCompressions)},
      {"compression.sparse_rows", FlagField{&job.compression.sparse_rows}},
      {"compression.keep", NumberField{&job.compression.keep, positive_up_to(1)},
       Condition{"compression.upload", {"topk"}}},
      {"compression.range", NumberField{&job.compression.range, {1e-20, 1e30}}},

      {"robustness.outliers", ChoiceField(&job.robustness.outliers)},
      {"robustness.norm_bound", NumberField{&job.robustness.norm_bound, positive_up_to(kLargestFloat)}},
      {"robustness.rule", ChoiceField(&job.robustness.rule)},
      {"robustness.groups", IntegerField{&job.robustness.groups, 3, 101},
       Condition{"robustness.rule", {"trimmed_mean", "median"}}},
      {"robustness.trim",
       NumberField{&job.robustness.trim, {.min = 0, .max = 0.5, .excludes_min = true, .excludes_max = true}},
       Condition{"robustness.rule", {"trimmed_mean"}}},
  };
  append_options(keys, "federation.", options_of(federation.server));
  append_options(keys, "data.", options_of(job.data));
  append_options(keys, "statistics.", options_of(job.statistics));
  append_options(keys, "local.", options_of(job.local));
  append_options(keys, "local.", options_of(job.local.schedule));
  keys.push_back({"local.ditto_lambda", NumberField{&job.local.ditto_lambda, kNonNegative},
                  Condition{"federation.algorithm", {"ditto"}}});
  return keys;
}

}  // namespace redpoll
