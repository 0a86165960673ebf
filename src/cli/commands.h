// The commands, each from plain options to what it has to say.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "base/result.h"
#include "base/tree.h"

namespace redpoll {

/// One of the two forms goes to standard output.
struct Report {
  Tree json;
  std::string text;
  std::optional<Error> failure;  // of a command that has results all the same
  bool is_silent = false;        // another process of the run reports
  /// In place of `json`, if that is too large to make unless it is wanted.
  std::function<Tree()> make_json;
};

struct SimulateOptions {
  std::string job;
  std::string out;
  int threads = 0;
  std::vector<std::string> overrides;
  bool overwrite = false;
  bool resume = false;
};

struct CheckOptions {
  std::string job;
  std::vector<std::string> overrides;
};

struct TrainOptions {
  std::string model;
  std::string data;
  std::string label;
  std::string out;
  std::vector<std::string> overrides;
};

Result<Report> simulate_command(const SimulateOptions& options);
Result<Report> check_command(const CheckOptions& options);
Result<Report> train_command(const TrainOptions& options);

}  // namespace redpoll
