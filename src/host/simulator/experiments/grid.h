// From the keys that a sweep varies to its jobs.
#pragma once

#include <functional>

#include "host/job/job.h"

namespace redpoll {

constexpr int64_t kMaxSweepRuns = 1000;

/// A key with its values, each written as `--set` takes it.
struct GridAxis {
  std::string key;
  std::vector<std::string> values;
};

/// From "KEY=A,B". A comma within brackets, braces or quotes belongs to its value.
Result<GridAxis> parse_axis(std::string_view written);

struct Grid {
  /// Gives the job with these "KEY=VALUE" on top of it.
  std::function<Result<Job>(const std::vector<std::string>& overrides)> load;
  std::vector<GridAxis> axes;
  int64_t seeds = 1;  // counted up from the job's
  bool baselines = false;
};

/// The value that a varied key has at a point.
struct GridChoice {
  std::string key;
  size_t index = 0;  // among the axis's values
  std::string written;

  bool operator==(const GridChoice&) const = default;
};

/// A job that is run once for each seed.
struct GridPoint {
  Job job;
  std::vector<GridChoice> choices;  // of the keys that affect it

  /// Such as "central,local.epochs=2"; empty for the job itself.
  std::string label() const;
  /// The choices, with values of their keys' types.
  Tree::Table settings() const;
};

struct GridPlan {
  std::vector<GridPoint> points;  // no two are the same job; the baselines come last
  std::vector<int64_t> seeds;
};

/// Checks each point's keys, and opens no model or data.
Result<GridPlan> plan_grid(const Grid& grid);

enum class KeyChoice : uint8_t { kGiven, kNotDefault };
enum class PathForm : uint8_t { kWhole, kLastPart };

/// Those of a job's keys that can change its results, with their values as JSON.
std::map<std::string, std::string> deciding_keys(Job job, KeyChoice which, PathForm paths);

}  // namespace redpoll
