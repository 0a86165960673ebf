// A job: what to train, and how. docs/jobs.md describes each key.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/options.h"
#include "base/result.h"
#include "base/tree.h"
#include "device/algorithms/algorithm.h"
#include "device/update/accumulator.h"
#include "device/update/score.h"
#include "host/job/data_options.h"

namespace redpoll {

enum class Schedule : uint8_t { kConstant, kStep, kExponential, kLinear, kCosine };
constexpr auto choice_names(Schedule) {
  return std::array{"constant", "step", "exponential", "linear", "cosine"};
}

/// How the learning rate changes from round to round.
struct ScheduleSettings {
  Schedule kind = Schedule::kConstant;
  int64_t warmup_rounds = 0;
  int64_t decay_rounds = 1;
  double decay_factor = 0.1;
  double floor = 0;
};

struct LocalSettings : LocalTraining {
  ScheduleSettings schedule;
};

enum class Mode : uint8_t { kSync, kAsync };
constexpr auto choice_names(Mode) { return std::array{"sync", "async"}; }

enum class Weighting : uint8_t { kExamples, kEqual };
constexpr auto choice_names(Weighting) { return std::array{"examples", "equal"}; }

enum class StalenessWeighting : uint8_t { kNone, kSqrt, kFlare };
constexpr auto choice_names(StalenessWeighting) { return std::array{"none", "sqrt", "flare"}; }

struct FederationSettings {
  Mode mode = Mode::kSync;
  AlgorithmName algorithm = AlgorithmName::kFedAvg;
  int64_t rounds = 200;
  int64_t concurrency = 50;
  int64_t updates_per_round = 50;
  Weighting weighting = Weighting::kExamples;
  int64_t weight_cap = kFullWeight;  // examples beyond this add no weight
  ServerOptimizer server;
  Duration deadline = std::chrono::minutes(10);
  int64_t min_updates = 1;  // that a round which cannot fill closes with
  StalenessWeighting staleness_weighting = StalenessWeighting::kNone;
  int64_t max_staleness = 10;
  int64_t min_free_places = 1;  // free client slots, before any is filled again
  bool device_reuse = true;
  Duration min_gap{};        // between the end of a device's task and its next
  Duration give_up_after{};  // without an accepted update; 0 for never
  int64_t keep_versions = 5;
  std::optional<int64_t> population;  // the devices that train in the job

  bool is_async() const { return mode == Mode::kAsync; }
};

struct EvaluationSettings {
  std::string data;  // empty for no evaluation
  int64_t every = 10;
  int64_t devices = 0;  // that score each such version on their own held-out data
  int64_t top_k = kDefaultTopK;
  std::optional<double> max_loss;  // under privacy, these two cap a device's score
  std::optional<double> max_error;
  std::optional<double> target;  // that ends the job
  std::string target_metric = "accuracy";
  std::string best_metric = "auto";
  std::vector<std::string> metrics;          // the names of the caller's own
  std::vector<std::string> lower_is_better;  // among those

  /// Whether this version of a job of so many rounds is scored.
  bool is_due(int64_t version, int64_t rounds) const { return version % every == 0 || version == rounds; }
};

enum class SplitKind : uint8_t { kIid, kDirichlet, kLabels, kSizes, kColumn, kGiven };
constexpr auto choice_names(SplitKind) {
  return std::array{"iid", "dirichlet", "labels", "sizes", "column", "given"};
}

enum class SimulatedFault : uint8_t { kScaled, kNoise, kFlippedLabels };
constexpr auto choice_names(SimulatedFault) { return std::array{"scaled", "noise", "flipped_labels"}; }

/// What federated training is compared with: all data in one place, or each device alone.
enum class Baseline : uint8_t { kNone, kCentral, kAlone };
constexpr auto choice_names(Baseline) { return std::array{"none", "central", "alone"}; }

struct SimulationSettings {
  std::string data;
  int64_t devices = 1000;
  SplitKind split = SplitKind::kIid;
  double alpha = 0.5;
  std::optional<int64_t> examples_per_device;
  int64_t labels_per_device = 2;
  std::optional<double> held_out;  // the share of each device's examples that it scores on
  Tree fleet;                      // see device_classes.h
  std::string trace;
  double faulty = 0;
  SimulatedFault fault = SimulatedFault::kScaled;
  double fault_scale = 10;
  Duration checkpoint_every = std::chrono::seconds(10);
  Baseline baseline = Baseline::kNone;
  std::string partition;                 // a file that maps devices to row numbers
  int64_t state_memory = 2'000'000'000;  // bytes of devices' own tensors, beyond which they go to disk
};

enum class Sampling : uint8_t { kNone, kPoisson };
constexpr auto choice_names(Sampling) { return std::array{"none", "poisson"}; }

enum class Clipping : uint8_t { kFixed, kAdaptive };
constexpr auto choice_names(Clipping) { return std::array{"fixed", "adaptive"}; }

enum class NoiseSource : uint8_t { kSecure, kSeeded };
constexpr auto choice_names(NoiseSource) { return std::array{"secure", "seeded"}; }

/// How the rounds share their noise, where no sampling is claimed.
enum class NoiseMechanism : uint8_t { kBlt, kTree };
constexpr auto choice_names(NoiseMechanism) { return std::array{"blt", "tree"}; }

struct PrivacySettings {
  bool is_on = false;  // whether the job has the table
  double clip_norm = 0;
  double delta = 0;
  std::optional<double> epsilon;
  std::optional<double> noise_multiplier;
  Sampling sampling = Sampling::kNone;
  NoiseMechanism mechanism = NoiseMechanism::kBlt;
  std::optional<int64_t> max_participations;
  std::optional<int64_t> min_separation;
  Clipping clipping = Clipping::kFixed;
  double clip_quantile = 0.5;
  double clip_learning_rate = 0.2;
  NoiseSource noise = NoiseSource::kSecure;
};

struct MaskingSettings {
  bool is_on = false;  // whether the job has the table
  std::string unmasker;
  std::string public_key;
  int64_t threshold = 0;
  bool adds_noise = false;
  std::optional<double> range;
};

struct CompressionSettings {
  Compression upload = Compression::kNone;
  Compression download = Compression::kNone;
  bool sparse_rows = true;
  double keep = 0.17;
  std::optional<double> range;
};

enum class Outliers : uint8_t { kRefuse, kAccept };
constexpr auto choice_names(Outliers) { return std::array{"refuse", "accept"}; }

enum class MeanRule : uint8_t { kMean, kTrimmedMean, kMedian };
constexpr auto choice_names(MeanRule) { return std::array{"mean", "trimmed_mean", "median"}; }

struct RobustnessSettings {
  Outliers outliers = Outliers::kRefuse;
  std::optional<double> norm_bound;
  MeanRule rule = MeanRule::kMean;
  int64_t groups = 25;
  double trim = 0.3;
};

enum class DeviceAccess : uint8_t { kToken, kOpen };
constexpr auto choice_names(DeviceAccess) { return std::array{"token", "open"}; }

enum class FlarePayload : uint8_t { kExecutorch, kWeights };
constexpr auto choice_names(FlarePayload) { return std::array{"executorch", "weights"}; }

struct ServingSettings {
  DeviceAccess access = DeviceAccess::kToken;
  std::string token_file;  // holds the enrolment token; empty if the server is to make one
  std::string jwt_key;     // a file of public keys
  std::string jwt_issuer;
  std::string jwt_audience;
  std::string jwks;                                 // a file or a URL of the provider's keys
  Duration jwks_refresh = std::chrono::minutes(5);  // between two readings of those
  int64_t max_per_user = 10;                        // devices
  int64_t max_enrolled = 10'000'000;
  double enrolment_rate = 10;                     // a second, from one address; 0 for no limit
  Duration forget_after = std::chrono::days(90);  // that an enrolled device has been idle; 0 for never
  std::string enrolled_from;                      // the name of an earlier job, whose devices stay enrolled
  std::vector<std::string> origins;               // of the web pages that may be devices
  std::string base_url;   // of a copy of the base, which devices try before the server
  std::string signature;  // a file of the owner's signatures of the job
  Tree require;           // of a device's info; see eligibility.h

  bool flare = false;  // whether the job has the table
  FlarePayload flare_payload = FlarePayload::kExecutorch;
};

/// Components for the devices to build, as the job file has them. Each is null if it is not given.
struct ComponentSettings {
  Tree components;
  Tree executors;
  Tree in_filters;
  Tree out_filters;
  Tree handlers;
  Tree transforms;
};

/// The Python strategy that a job runs with. The package fills these in.
struct StrategySettings {
  std::string name;                // empty for none
  std::vector<std::string> hooks;  // those that it overrides

  bool has(std::string_view hook) const { return std::ranges::count(hooks, hook) > 0; }
};

/// `[statistics]`, with which a job measures the fleet's data and trains nothing.
struct StatisticsSettings {
  bool is_on = false;  // whether the job has the table
  Tree bounds;         // a table from each column of numbers to its least and greatest value
  Tree shape;          // of one example, if the data is arrays or images
  Tree quantiles;      // a list of shares
  int64_t bins = 100;
  int64_t weight_cap = kMaxExamples;
};

enum class ClassWeights : uint8_t { kNone, kBalanced };
constexpr auto choice_names(ClassWeights) { return std::array{"none", "balanced"}; }

/// Where a key was given.
struct KeyOrigin {
  std::string location;  // "job.toml: line 12", or "--set"
  bool overridden = false;
};

/// The format of the jobs that this release starts. A stored job keeps the format that it began with, and
/// with that the defaults which cannot change in the middle of a job. Release 0.1.0 wrote format 1.
/// Before format 3, the server added the noise, along a tree.
constexpr int64_t kJobFormat = 3;

/// A job's keys, checked, with every default filled in. Paths are ready to open.
struct Job {
  int64_t format = kJobFormat;
  std::string name;
  int64_t seed = 0;
  std::string model;
  std::string loss;
  std::vector<std::string> trainable;
  std::vector<std::string> private_layers;
  std::string private_from;  // the name of an earlier job, whose private layers each device starts from
  std::string initial_weights;
  bool redraw_weights = false;  // from the seed
  DataOptions data;
  std::string data_statistics;  // the path of a statistics job's result, which describes the data
  ClassWeights class_weights = ClassWeights::kNone;
  StatisticsSettings statistics;
  LocalSettings local;
  FederationSettings federation;
  EvaluationSettings evaluation;
  SimulationSettings simulation;
  PrivacySettings privacy;
  MaskingSettings masking;
  CompressionSettings compression;
  RobustnessSettings robustness;
  ServingSettings serving;
  ComponentSettings components;
  StrategySettings strategy;

  std::string source;                        // such as "job.toml"; may be empty
  std::map<std::string, KeyOrigin> origins;  // of the keys that were given, by names such as "local.epochs"

  bool has(const std::string& key) const { return origins.contains(key); }
  /// The start of a message about a key: "job.toml: line 12: local.epochs".
  std::string location_of(const std::string& key) const;
};

/// The one list of a job's keys, by names such as "local.epochs". Its fields point into `job`.
OptionList options_of(Job& job);

/// All that the job asks of devices and of the server, as one algorithm.
Algorithm algorithm_of(const Job& job);

struct JobContext {
  std::string source;                  // for messages
  std::string folder;                  // that paths are relative to; empty for the working folder
  std::vector<std::string> overrides;  // "KEY=VALUE", applied in order
  int64_t format = kJobFormat;         // an earlier one only for a job that was stored
};

/// Checks every key, and the keys against each other. Opens no model and no data.
Result<Job> job_from_tree(const Tree& tree, const JobContext& context);

/// The keys that were given, from which `job_from_tree` makes the same job again. Paths keep only their last
/// part, since the files are not read again.
Tree tree_of(const Job& job);

/// A sentence for each key that a server would treat differently, such as "local.epochs is 2, but was 1". The
/// files that keys name are not compared. `[simulation]` is, only if asked.
std::vector<std::string> job_differences(const Job& before, const Job& now, bool with_simulation = false);

/// A file of TOML, or of JSON if its name ends in ".json".
Result<Job> load_job(const std::string& path, std::vector<std::string> overrides = {});

}  // namespace redpoll
