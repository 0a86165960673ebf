// A job: what to train, and how. docs/jobs.md describes each key.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/tree.h"
#include "device/update/accumulator.h"
#include "device/update/score.h"
#include "host/job/data_options.h"

namespace redpoll {

using Duration = std::chrono::milliseconds;

/// As a job file has it, such as "90s".
std::string duration_text(Duration duration);

/// How the learning rate changes from round to round.
struct ScheduleSettings {
  std::string kind = "constant";
  int64_t warmup_rounds = 0;
  int64_t decay_rounds = 1;
  double decay_factor = 0.1;
  double floor = 0;
};

struct LocalSettings {
  int64_t epochs = 1;
  int64_t batch_size = 10;
  bool shuffle = true;
  bool drop_last = false;
  std::string optimizer = "sgd";
  std::optional<double> learning_rate;  // the defaults of these two depend on the optimiser
  std::optional<double> weight_decay;
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  bool amsgrad = false;
  double proximal_mu = 0;
  double max_gradient_norm = 0;
  ScheduleSettings schedule;
};

struct FederationSettings {
  std::string mode = "sync";
  int64_t rounds = 200;
  int64_t concurrency = 50;
  int64_t updates_per_round = 50;
  std::string weighting = "examples";
  int64_t weight_cap = kFullWeight;  // examples beyond this add no weight
  std::string server_optimizer = "sgd";
  double server_learning_rate = 1;
  double server_momentum = 0;
  double server_beta1 = 0.9;
  double server_beta2 = 0.99;
  double server_epsilon = 1e-3;
  Duration deadline = std::chrono::minutes(10);
  int64_t min_updates = 1;  // that a round which cannot fill closes with
  std::string staleness_weighting = "none";
  int64_t max_staleness = 10;
  int64_t min_free_places = 1;  // before any is filled again
  bool device_reuse = true;
  Duration min_gap{};        // between the end of a device's task and its next
  Duration give_up_after{};  // without an accepted update; 0 for never
  int64_t keep_versions = 5;

  bool is_async() const { return mode == "async"; }
};

struct EvaluationSettings {
  std::string data;  // empty for no evaluation
  int64_t every = 10;
  int64_t devices = 0;  // that score each such version on their own held-out data
  int64_t top_k = kDefaultTopK;
  std::optional<double> target;  // that ends the job
  std::string target_metric = "accuracy";
  std::string best_metric = "auto";

  /// Whether this version of a job of so many rounds is scored.
  bool is_due(int64_t version, int64_t rounds) const { return version % every == 0 || version == rounds; }
};

struct SimulationSettings {
  std::string data;
  int64_t devices = 1000;
  std::string split = "iid";
  double alpha = 0.5;
  std::optional<int64_t> examples_per_device;
  int64_t labels_per_device = 2;
  std::optional<double> held_out;  // the share of each device's examples that it scores on
  Tree fleet;                      // see device_classes.h
  std::string trace;
  double faulty = 0;
  std::string fault = "scaled";
  double fault_scale = 10;
  Duration checkpoint_every = std::chrono::seconds(10);
};

struct PrivacySettings {
  bool is_on = false;  // whether the job has the table
  double clip_norm = 0;
  double delta = 0;
  std::optional<double> epsilon;
  std::optional<double> noise_multiplier;
  std::string sampling = "none";
  std::optional<int64_t> max_participations;
  std::optional<int64_t> min_separation;
  std::string clipping = "fixed";
  double clip_quantile = 0.5;
  double clip_learning_rate = 0.2;
  std::string noise = "secure";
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
  std::string upload = "none";
  std::string download = "none";
  double keep = 0.17;
  std::optional<double> range;
};

struct RobustnessSettings {
  std::string outliers = "refuse";
  std::optional<double> norm_bound;
  std::string rule = "mean";
  int64_t groups = 25;
  double trim = 0.3;
};

struct ServingSettings {
  std::string access = "token";
  std::string token_file;  // holds the enrolment token; empty if the server is to make one
  std::string jwt_key;     // a file of public keys
  std::string jwt_issuer;
  std::string jwt_audience;
  std::vector<std::string> origins;  // of the web pages that may be devices
  Tree require;                      // of a device's info; see eligibility.h

  bool flare = false;  // whether the job has the table
  std::string flare_payload = "executorch";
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

/// Where a key was given.
struct KeyOrigin {
  std::string place;  // "job.toml: line 12", or "--set"
  bool overridden = false;
};

/// The format of the jobs that this release starts. A stored job keeps the format that it began with, and
/// with that the defaults which cannot change in the middle of a job. Release 0.1.0 wrote format 1.
constexpr int64_t kJobFormat = 2;

/// Paths are ready to open.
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
  DataOptions data;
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

  std::string source;                        // such as "job.toml"; may be empty
  std::map<std::string, KeyOrigin> origins;  // of the keys that were given, by names such as "local.epochs"

  bool has(const std::string& key) const { return origins.contains(key); }
  /// The start of a message about a key: "job.toml: line 12: local.epochs".
  std::string place_of(const std::string& key) const;
};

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
