// A job: what to train, and how. docs/jobs.md describes each key.
#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "datasets/csv.h"
#include "federation/tree.h"
#include "update/accumulator.h"

namespace redpoll {

using Duration = std::chrono::milliseconds;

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
  int64_t weight_cap = kMaxWeight;  // examples beyond this add no weight
  std::string server_optimizer = "sgd";
  double server_learning_rate = 1;
  Duration deadline = std::chrono::minutes(10);
};

struct EvaluationSettings {
  std::string data;  // empty for no evaluation
  int64_t every = 10;
};

struct SimulationSettings {
  std::string data;
  int64_t devices = 1000;
  std::string split = "iid";
  double alpha = 0.5;
  std::optional<int64_t> examples_per_device;
};

struct ServingSettings {
  std::string access;         // empty if the job does not say
  std::string flare_payload;  // likewise
};

/// Where a key was given.
struct KeyOrigin {
  std::string place;  // "job.toml: line 12", or "--set"
  bool overridden = false;
};

/// Paths are ready to open.
struct Job {
  std::string name;
  int64_t seed = 0;
  std::string model;
  std::string loss;
  std::vector<std::string> trainable;
  std::string initial_weights;
  TableOptions data;
  LocalSettings local;
  FederationSettings federation;
  EvaluationSettings evaluation;
  SimulationSettings simulation;
  ServingSettings serving;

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
};

/// Checks every key, and the keys against each other. Opens no model and no data.
Result<Job> job_from_tree(const Tree& tree, const JobContext& context);

/// A file of TOML, or of JSON if its name ends in ".json".
Result<Job> load_job(const std::string& path, std::vector<std::string> overrides = {});

}  // namespace redpoll
