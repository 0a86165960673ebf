// What an app tells its runner. A plain option is a field here and an entry in `options_of`, through which
// the C interface, every SDK and `redpoll device` set it.
#pragma once

#include "base/options.h"
#include "device/components/registry.h"
#include "device/update/accumulator.h"

namespace redpoll::sdk {

enum class Protocol : uint8_t { kRedpoll, kFlare };
constexpr auto choice_names(Protocol) { return std::array{"redpoll", "flare"}; }

struct RunnerOptions {
  // `options_of` describes these.
  std::string job;
  Protocol protocol = Protocol::kRedpoll;
  std::string device;
  std::string token;
  Tree info = Tree::Table();
  bool keeps_model = false;
  std::string unmasker_key;    // empty for no such demand; see protection.h
  int64_t min_threshold = 0;   // 0 if it is not given, which means 2
  double max_clip_norm = 0;    // 0 for no such demand
  double min_noise = 0;        // likewise
  double max_epsilon = 0;      // likewise; see budget.h
  double delta = 0;            // 0 if it is not given
  int64_t max_turns = 0;       // 0 for no such demand
  int64_t memory_ceiling = 0;  // 0 for none
  int64_t threads = 0;         // 0 for the fast cores
  int64_t base_budget = 0;     // 0 for the default, which depends on the storage
  std::string bundled_base;
  std::string owner_keys;  // empty to run any job; see protocol/signatures.h
  Duration job_timeout = std::chrono::minutes(1);
  Duration server_timeout{};
  Duration longest_wait{};
  int64_t failure_limit = 1;  // training that diverges, and a result that the server refuses, do not count

  /// It does not train, but fetches the job's published model; see `Runner::model`.
  bool only_fetches = false;

  // The app's objects, which each language passes in its own way.
  std::shared_ptr<DataSource> data_source;  // required, unless it only fetches
  /// In place of `token`: asked before each request to join, as work of its own. An error of the kind `kIo`
  /// is retried as a server that is away is.
  std::function<Result<std::string>()> fresh_token;
  bool can_evaluate = false;           // the source has held-out data
  std::shared_ptr<const Model> model;  // with a loss; for FLARE's `weights` payload, which has no program
  Registry registry;
  /// The `train` of a Python strategy, and its name. It serves only jobs that name it.
  TrainingHook strategy;
  std::string strategy_name;
  /// The app's own, which come before the job's.
  std::vector<std::shared_ptr<Filter>> in_filters;
  std::vector<std::shared_ptr<Filter>> out_filters;
  std::vector<std::shared_ptr<EventHandler>> handlers;
  const AbortSignal* abort = nullptr;  // the parent of the runner's own; it must outlive the runner
};

/// Refuses a token that cannot go in a header.
Status check_token(std::string_view token);
/// Refuses all but a table of texts within the protocol's limits.
Status check_device_info(const Tree& info);

inline OptionList options_of(RunnerOptions& options) {
  const auto time_limit = [](Duration& value) { return DurationField{.value = &value, .may_be_zero = true}; };
  return {
      {"job", TextField{&options.job}, {}, "The job to join"},
      {"protocol", ChoiceField(&options.protocol), {}, "redpoll (the default) or flare"},
      {"device_id", TextField{&options.device}, {}, "By default the stored one, or a random one"},
      {"token", TextField{&options.token}, {}, "The job's enrolment token, or a JWT"},
      {"info", TreeField{&options.info, check_device_info}, {}, "What it says of itself"},
      {"keeps_model", FlagField{&options.keeps_model}, {}, "Keep a copy of the latest task's model"},
      {"unmasker_key",
       TextField{&options.unmasker_key},
       {},
       "Send only updates that are masked for this unmasker's key, in hexadecimal"},
      {"min_threshold",
       IntegerField{&options.min_threshold, 1, kMaxUpdates},
       {},
       "The fewest updates that its own may be summed among; never below 2"},
      {"max_clip_norm",
       NumberField{&options.max_clip_norm, positive_up_to(kLargestFloat)},
       {},
       "Clip its update to this norm, whatever the job says"},
      {"min_noise",
       NumberField{&options.min_noise, positive_up_to(kLargestFloat)},
       {},
       "The least noise multiplier, for one turn, that the unmasker must add"},
      {"max_epsilon",
       NumberField{&options.max_epsilon, positive_up_to(kLargestFloat)},
       {},
       "The most that it spends over all jobs; it then declines jobs without privacy"},
      {"delta", NumberField{&options.delta, {1e-12, 0.5}}, {}, "The delta of its epsilon"},
      {"max_turns", IntegerField{&options.max_turns, 1}, {}, "The most updates that it sends in one job"},
      {"memory_ceiling",
       IntegerField{&options.memory_ceiling, 1},
       {},
       "Decline a task that needs more memory"},
      {"threads",
       IntegerField{&options.threads, 1, 1024},
       {},
       "The most that a step may use; by default the fast cores"},
      {"base_budget",
       IntegerField{&options.base_budget, 1},
       {},
       "Keep so much of frozen weights for later jobs; by default 4 GB"},
      {"bundled_base",
       TextField{&options.bundled_base},
       {},
       "A .base or .redpoll file, or a folder of them, that may save a download"},
      {"owner_keys",
       TextField{&options.owner_keys},
       {},
       "Take only what one of these keys has signed; in hexadecimal, with commas between"},
      {"job_timeout",
       time_limit(options.job_timeout),
       {},
       "For the job to appear; by default a minute, and 0 for ever"},
      {"server_timeout",
       time_limit(options.server_timeout),
       {},
       "For a server that is away; by default 0, which is for ever"},
      {"longest_wait",
       time_limit(options.longest_wait),
       {},
       "Ask again this soon, whatever the server says; for trials"},
      {"failure_limit",
       IntegerField{&options.failure_limit},
       {},
       "End after declining so many tasks in a row; by default 1, and 0 for never"},
  };
}

}  // namespace redpoll::sdk
