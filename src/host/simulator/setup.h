// All that a simulation loads and checks before it trains.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "device/task/task.h"
#include "device/update/masking.h"
#include "host/coordinator/aggregation.h"
#include "host/coordinator/strategy.h"
#include "host/job/job.h"
#include "host/simulator/devices/fleet.h"
#include "host/simulator/devices/profiles.h"

namespace redpoll {

struct App;
class DataCache;
class TypedTable;

/// Objects in memory that replace a job's files.
struct InMemory {
  std::optional<Model> model;
  std::shared_ptr<const Dataset> data;  // in place of `simulation.data`
  std::vector<DeviceData> devices;      // in place of all of `[simulation]`
  std::optional<Partition> partition;   // in place of `simulation.partition`
  std::vector<std::shared_ptr<const Dataset>> evaluation;
  std::vector<std::string> evaluation_ids;  // the device of each, if they are devices' own
  std::shared_ptr<const App> app;           // null if devices have only the built-in component types
  const Strategy* strategy = nullptr;       // the one that the job names; it must outlive the simulation
  /// These two are read as files in place of `simulation.data` and `evaluation.data` would be, unless their
  /// parts are devices'.
  std::shared_ptr<const TypedTable> table;
  std::shared_ptr<const TypedTable> evaluation_table;
  DataCache* cache = nullptr;  // that files and tables are read through
};

/// The devices that an audit adds. Their indices follow the fleet's, and `Fleet::id_of` names them too. They
/// are always at hand, come before all others, and answer at once.
struct Canaries {
  int64_t count = 0;
  int64_t per_round = 0;  // the most in one round, unless it is a Poisson sample
  /// What one has in place of a trained update, in a round with this clip norm. It claims
  /// `kMaxExamples`. Any threads may ask.
  std::function<Update(int64_t canary, double clip_norm)> update_of;
};

/// A job with its model, fleet and data, loaded and checked.
struct Setup {
  Job job;  // with the defaults that depend on the fleet
  std::string instruction_set;
  std::shared_ptr<const App> app;  // may be null
  const Strategy* strategy = nullptr;
  std::shared_ptr<const Model> model;
  std::optional<TaskRunner> runner;  // compiled to check the data; a simulation takes it over
  UpdateLayout layout;
  Aggregation aggregation;
  LocalTraining local;
  BatchTransform transform;

  Fleet fleet;
  Canaries canaries;
  Fleet::Source pooled;  // the central baseline's examples, by version; empty in any other run
  Profiles profiles;
  std::vector<std::shared_ptr<const Dataset>> sources;  // that the fleet's examples come from
  uint32_t owners_checksum = 0;                         // of whose each example is, as far as the data says
  std::optional<int64_t> examples;                      // absent without a fleet, and under `[privacy]`
  /// The numbers of examples on the devices that have a batch to train on, as `device_sizes` gives them.
  /// Under `[privacy]` times must not depend on the data, so it is one number that follows from the job
  /// alone: `simulation.examples_per_device`, or else a batch.
  std::vector<int64_t> sizes;
  std::string labels;                                      // the column of the labels, if the data is a table
  std::vector<std::shared_ptr<const Dataset>> evaluation;  // transformed
  std::optional<DataLayout> example;                       // of one example as the model takes it, if any
  std::vector<std::pair<std::string, std::string>> text_facts;  // their number, tokens and windows
  double usual_length = 1;  // of a padded text, as a share of that example's, which is the longest
  std::vector<std::string> warnings;
  /// A private run's noise and samples follow from this secret, which is that of `secret_version`. See
  /// secrets.h.
  std::optional<Key> shared_secret;
  int64_t secret_version = 0;

  /// The job's rounds, or as many as its privacy budget allows.
  int64_t rounds() const { return aggregation.privacy ? aggregation.privacy->rounds : job.federation.rounds; }
  bool is_canary(int64_t device) const { return canaries.count > 0 && device >= fleet.size; }
  /// What a device's task on this version trains on.
  std::shared_ptr<const Dataset> task_data(int64_t device, int64_t version) const {
    return pooled ? pooled(version) : fleet.data_of(device);
  }
  /// The shapes in a batch of such examples, or else of those that the model was exported with.
  std::vector<Shape> batch_of(int64_t rows) const;
};

/// A job for real devices needs no `[simulation]`, and then has no fleet.
enum class FleetNeed : uint8_t { kRequired, kOptional };

Result<Setup> set_up(const Job& job, InMemory given, FleetNeed need);

/// For messages: "a whole batch of 10 labelled examples".
std::string what_a_task_needs(const Batching& batching);

}  // namespace redpoll
