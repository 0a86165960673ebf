#include "host/job/job_keys.h"

#include <algorithm>

#include "device/data/transforms.h"
#include "host/job/best_version.h"
#include "host/job/device_classes.h"
#include "host/job/eligibility.h"
#include "host/job/scores.h"

namespace redpoll {
namespace {

constexpr int64_t kBillion = 1'000'000'000;
constexpr double kLargestFloat = std::numeric_limits<float>::max();
constexpr Interval kNotNegative{0, kLargestFloat};
constexpr Interval kFraction{0, 1};
constexpr Interval kBelowOne{.min = 0, .max = 1, .excludes_max = true};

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

}  // namespace

bool has_effect(const JobKey& key, const std::vector<JobKey>& keys) {
  if (!key.condition) return true;
  const Slot& decider = std::ranges::find(keys, key.condition->key, &JobKey::name)->slot;
  return std::ranges::count(key.condition->values, *std::get<ChoiceSlot>(decider).field) > 0;
}

std::vector<JobKey> keys_of(Job& job) {
  LocalSettings& local = job.local;
  ScheduleSettings& schedule = local.schedule;
  FederationSettings& federation = job.federation;
  SimulationSettings& simulation = job.simulation;
  const Condition with_sgd{"local.optimizer", {"sgd"}};
  const Condition with_adam{"local.optimizer", {"adam", "adamw"}};
  const Condition with_steps{"local.schedule", {"step"}};
  const Condition with_factor{"local.schedule", {"step", "exponential"}};
  const Condition with_decay{"local.schedule", {"cosine", "linear", "step", "exponential"}};
  const Condition with_dirichlet{"simulation.split", {"dirichlet", "sizes"}};
  const Condition with_labels{"simulation.split", {"labels"}};
  const Condition with_draws{"simulation.split", {"iid", "dirichlet", "labels"}};
  const Condition with_server_sgd{"federation.server_optimizer", {"sgd"}};
  const Condition with_adaptive{"federation.server_optimizer", {"adam", "yogi", "adagrad"}};
  const Condition with_second_decay{"federation.server_optimizer", {"adam", "yogi"}};
  const Condition by_examples{"federation.weighting", {"examples"}};
  const Condition when_async{"federation.mode", {"async"}};
  const Condition with_tokens{"devices.access", {"token"}};
  const Condition unsampled{"privacy.sampling", {"none"}};
  const Condition adapting{"privacy.clipping", {"adaptive"}};
  PrivacySettings& privacy = job.privacy;
  ServingSettings& serving = job.serving;
  ComponentSettings& components = job.components;

  return {
      {"name", TextSlot{&job.name}},
      {"seed", IntegerSlot{&job.seed, 0, std::numeric_limits<int64_t>::max()}},
      {"model", TextSlot{&job.model, TextKind::kPath}},
      {"loss", TextSlot{&job.loss}},
      {"trainable", ListSlot{&job.trainable}},
      {"initial_weights", TextSlot{&job.initial_weights, TextKind::kPath}},
      {"private", ListSlot{&job.private_layers}},
      {"private_from", TextSlot{&job.private_from}},

      {"data.label", ListSlot{&job.data.labels, TextKind::kColumn, true}},
      {"data.features", ListSlot{&job.data.features, TextKind::kColumn}},
      {"data.exclude", ListSlot{&job.data.exclude, TextKind::kColumn}},
      {"data.header", FlagSlot{&job.data.header}},
      {"data.device_column", TextSlot{&job.data.device_column, TextKind::kColumn}},
      {"data.classes", ListSlot{&job.data.classes, TextKind::kColumn}},
      {"data.categories", TreeSlot{&job.data.categories, check_categories}},
      {"data.times", TreeSlot{&job.data.times, check_times}},
      {"data.delimiter",
       ChoiceSlot{&job.data.delimiter,
                  {"auto", "comma", "semicolon", "tab", "bar", "space", "double_colon", "none"}}},
      {"data.decimal", ChoiceSlot{&job.data.decimal, {"auto", "point", "comma"}}},
      {"data.date_order", ChoiceSlot{&job.data.date_order, {"auto", "day_first", "month_first"}}},
      {"data.missing", ChoiceSlot{&job.data.missing, {"fill", "skip", "error"}}},
      {"data.image_size", TreeSlot{&job.data.image_size, check_image_size}},
      {"data.pixels", TreeSlot{&job.data.pixels, check_pixels}},
      {"data.standardize", FlagSlot{&job.data.standardize}},
      {"data.mean", TreeSlot{&job.data.mean, check_means}},
      {"data.deviation", TreeSlot{&job.data.deviation, check_deviations}},
      {"data.standardize_targets", FlagSlot{&job.data.standardize_targets}},
      {"data.target_mean", TreeSlot{&job.data.target_mean, check_means}},
      {"data.target_deviation", TreeSlot{&job.data.target_deviation, check_deviations}},
      {"data.transforms", TreeSlot{&components.transforms, check_transforms}},

      {"local.epochs", IntegerSlot{&local.epochs, 1, 1'000'000}},
      {"local.batch_size", IntegerSlot{&local.batch_size, 1, kBillion}},
      {"local.shuffle", FlagSlot{&local.shuffle}},
      {"local.drop_last", FlagSlot{&local.drop_last}},
      {"local.optimizer", ChoiceSlot{&local.optimizer, {"sgd", "adam", "adamw"}}},
      {"local.learning_rate", NumberSlot{&local.learning_rate, kNotNegative}},
      {"local.weight_decay", NumberSlot{&local.weight_decay, kNotNegative}},
      {"local.momentum", NumberSlot{&local.momentum, kFraction}, with_sgd},
      {"local.dampening", NumberSlot{&local.dampening, kFraction}, with_sgd},
      {"local.nesterov", FlagSlot{&local.nesterov}, with_sgd},
      {"local.beta1", NumberSlot{&local.beta1, kBelowOne}, with_adam},
      {"local.beta2", NumberSlot{&local.beta2, kBelowOne}, with_adam},
      {"local.epsilon", NumberSlot{&local.epsilon, kNotNegative}, with_adam},
      {"local.amsgrad", FlagSlot{&local.amsgrad}, with_adam},
      {"local.proximal_mu", NumberSlot{&local.proximal_mu, kNotNegative}},
      {"local.max_gradient_norm", NumberSlot{&local.max_gradient_norm, kNotNegative}},
      {"local.schedule", ChoiceSlot{&schedule.kind, {"constant", "step", "exponential", "linear", "cosine"}}},
      {"local.warmup_rounds", IntegerSlot{&schedule.warmup_rounds, 0, kBillion}},
      {"local.decay_rounds", IntegerSlot{&schedule.decay_rounds, 1, kBillion}, with_steps},
      {"local.decay_factor", NumberSlot{&schedule.decay_factor, {0, 1, true}}, with_factor},
      {"local.min_learning_rate", NumberSlot{&schedule.floor, kNotNegative}, with_decay},

      {"federation.mode", ChoiceSlot{&federation.mode, {"sync", "async"}}},
      {"federation.rounds", IntegerSlot{&federation.rounds, 1, kBillion}},
      {"federation.concurrency", IntegerSlot{&federation.concurrency, 1, 1'000'000}},
      {"federation.updates_per_round", IntegerSlot{&federation.updates_per_round, 1, kMaxUpdates}},
      {"federation.weighting", ChoiceSlot{&federation.weighting, {"examples", "equal"}}},
      {"federation.weight_cap", IntegerSlot{&federation.weight_cap, 1, kMaxExamples}, by_examples},
      {"federation.server_optimizer",
       ChoiceSlot{&federation.server_optimizer, {"sgd", "adam", "yogi", "adagrad"}}},
      {"federation.server_learning_rate", NumberSlot{&federation.server_learning_rate, {0, 1000, true}}},
      {"federation.server_momentum", NumberSlot{&federation.server_momentum, kBelowOne}, with_server_sgd},
      {"federation.server_beta1", NumberSlot{&federation.server_beta1, kBelowOne}, with_adaptive},
      {"federation.server_beta2", NumberSlot{&federation.server_beta2, kBelowOne}, with_second_decay},
      {"federation.server_epsilon", NumberSlot{&federation.server_epsilon, {1e-15, 1000}}, with_adaptive},
      {"federation.deadline", DurationSlot{&federation.deadline}},
      {"federation.min_updates", IntegerSlot{&federation.min_updates, 1, kMaxUpdates}},
      {"federation.staleness_weighting",
       ChoiceSlot{&federation.staleness_weighting, {"none", "sqrt", "flare"}}, when_async},
      {"federation.max_staleness", IntegerSlot{&federation.max_staleness, 0, kBillion}, when_async},
      {"federation.min_free_places", IntegerSlot{&federation.min_free_places, 1, 1'000'000}, when_async},
      {"federation.device_reuse", FlagSlot{&federation.device_reuse}},
      {"federation.min_gap", DurationSlot{&federation.min_gap, true}},
      {"federation.give_up_after", DurationSlot{&federation.give_up_after}},
      {"federation.keep_versions", IntegerSlot{&federation.keep_versions, 1, kBillion}},

      {"evaluation.data", TextSlot{&job.evaluation.data, TextKind::kPath}},
      {"evaluation.every", IntegerSlot{&job.evaluation.every, 1, kBillion}},
      {"evaluation.devices", IntegerSlot{&job.evaluation.devices, 0, 1'000'000}},
      {"evaluation.top_k", IntegerSlot{&job.evaluation.top_k, 1, 1'000'000}},
      {"evaluation.target", NumberSlot{&job.evaluation.target, {-kLargestFloat, kLargestFloat}}},
      {"evaluation.target_metric", ChoiceSlot{&job.evaluation.target_metric, metric_names()}},
      {"evaluation.best_metric", ChoiceSlot{&job.evaluation.best_metric, best_metric_names()}},

      {"simulation.data", TextSlot{&simulation.data, TextKind::kPath}},
      {"simulation.devices", IntegerSlot{&simulation.devices, 1, kBillion}},
      {"simulation.split", ChoiceSlot{&simulation.split, {"iid", "dirichlet", "labels", "sizes", "column"}}},
      {"simulation.alpha", NumberSlot{&simulation.alpha, {1e-6, kLargestFloat}}, with_dirichlet},
      {"simulation.examples_per_device", IntegerSlot{&simulation.examples_per_device, 1, kBillion},
       with_draws},
      {"simulation.labels_per_device", IntegerSlot{&simulation.labels_per_device, 1, 1'000'000}, with_labels},
      {"simulation.held_out", NumberSlot{&simulation.held_out, kBelowOne}},
      {"simulation.fleet", TreeSlot{&simulation.fleet, check_fleet}},
      {"simulation.trace", TextSlot{&simulation.trace, TextKind::kPath}},
      {"simulation.faulty", NumberSlot{&simulation.faulty, kFraction}},
      {"simulation.fault", ChoiceSlot{&simulation.fault, {"scaled", "noise", "flipped_labels"}}},
      {"simulation.fault_scale", NumberSlot{&simulation.fault_scale, {-1e6, 1e6}},
       Condition{"simulation.fault", {"scaled", "noise"}}},
      {"simulation.checkpoint_every", DurationSlot{&simulation.checkpoint_every, true}},

      {"devices.access", ChoiceSlot{&serving.access, {"token", "open"}}},
      {"devices.token_file", TextSlot{&serving.token_file, TextKind::kPath}, with_tokens},
      {"devices.jwt_key", TextSlot{&serving.jwt_key, TextKind::kPath}, with_tokens},
      {"devices.jwt_issuer", TextSlot{&serving.jwt_issuer}, with_tokens},
      {"devices.jwt_audience", TextSlot{&serving.jwt_audience}, with_tokens},
      {"devices.origins", ListSlot{&serving.origins}},
      {"devices.require", TreeSlot{&serving.require, check_requirements}},
      {"devices.components", TreeSlot{&components.components, check_list}},
      {"devices.executors", TreeSlot{&components.executors, check_table}},
      {"devices.in_filters", TreeSlot{&components.in_filters, check_list}},
      {"devices.out_filters", TreeSlot{&components.out_filters, check_list}},
      {"devices.handlers", TreeSlot{&components.handlers, check_list}},
      {"flare.payload", ChoiceSlot{&serving.flare_payload, {"executorch", "weights"}}},

      {"privacy.clip_norm", NumberSlot{&privacy.clip_norm, {1e-6, 100}}},
      {"privacy.delta", NumberSlot{&privacy.delta, {1e-12, 0.5}}},
      {"privacy.epsilon", NumberSlot{&privacy.epsilon, {1e-3, 1e4}}},
      {"privacy.noise_multiplier", NumberSlot{&privacy.noise_multiplier, {1e-3, 1e6}}},
      {"privacy.sampling", ChoiceSlot{&privacy.sampling, {"none", "poisson"}}},
      {"privacy.max_participations", IntegerSlot{&privacy.max_participations, 1, kBillion}, unsampled},
      {"privacy.min_separation", IntegerSlot{&privacy.min_separation, 1, kBillion}, unsampled},
      {"privacy.clipping", ChoiceSlot{&privacy.clipping, {"fixed", "adaptive"}}},
      {"privacy.clip_quantile", NumberSlot{&privacy.clip_quantile, {0, 1, true, true}}, adapting},
      {"privacy.clip_learning_rate", NumberSlot{&privacy.clip_learning_rate, {0, 10, true}}, adapting},
      {"privacy.noise", ChoiceSlot{&privacy.noise, {"secure", "seeded"}}},

      {"masking.unmasker", TextSlot{&job.masking.unmasker}},
      {"masking.public_key", TextSlot{&job.masking.public_key}},
      {"masking.threshold", IntegerSlot{&job.masking.threshold, 2, kMaxUpdates}},
      {"masking.adds_noise", FlagSlot{&job.masking.adds_noise}},
      {"masking.range", NumberSlot{&job.masking.range, {1e-20, 1e30}}},

      {"compression.upload", ChoiceSlot{&job.compression.upload, {"none", "fp16", "int8", "int4", "topk"}}},
      {"compression.download", ChoiceSlot{&job.compression.download, {"none", "fp16", "int8"}}},
      {"compression.keep", NumberSlot{&job.compression.keep, {0, 1, true}},
       Condition{"compression.upload", {"topk"}}},
      {"compression.range", NumberSlot{&job.compression.range, {1e-20, 1e30}}},

      {"robustness.outliers", ChoiceSlot{&job.robustness.outliers, {"refuse", "accept"}}},
      {"robustness.norm_bound", NumberSlot{&job.robustness.norm_bound, {0, kLargestFloat, true}}},
      {"robustness.rule", ChoiceSlot{&job.robustness.rule, {"mean", "trimmed_mean", "median"}}},
      {"robustness.groups", IntegerSlot{&job.robustness.groups, 3, 101},
       Condition{"robustness.rule", {"trimmed_mean", "median"}}},
      {"robustness.trim", NumberSlot{&job.robustness.trim, {0, 0.5, true, true}},
       Condition{"robustness.rule", {"trimmed_mean"}}},
  };
}

}  // namespace redpoll
