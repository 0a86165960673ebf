// Keeps a device within each private job's limits on participation, and within the app's `max_epsilon` and
// `max_turns`. docs/privacy.md says what the count rests on.
#pragma once

#include "device/runner/clients/client.h"
#include "device/runner/state/spend.h"

namespace redpoll::sdk {

constexpr const char* kPrivacyLimit = "privacy_limit";

/// Why a task must be declined.
struct TurnRefusal {
  const char* reason;
  Error error;
  bool is_final = false;  // no later task of the job would fare better
};

/// All that is needed to count a task's update, in a form that is stored with it. Null for one that does not
/// count. Unsupported, if the app's limits could not be kept in this job.
Result<Tree> turn_of(const Assignment& task, const RunnerOptions& options, const Identity& identity,
                     const Host& host);

class Budget {
 public:
  /// The arguments must outlive it. It keeps the outcome's `epsilon` and `turns` up to date.
  Budget(const Host& host, const RunnerOptions& options, Outcome& outcome, Warn warn)
      : records_(host.shared_storage ? host.shared_storage : host.storage, std::move(warn)),
        options_(options),
        outcome_(outcome) {}

  /// Reads the count, and mends a damaged copy.
  void restore();
  /// Whether the device may take this turn. With `counts`, it is then stored as taken, unless it has been.
  std::optional<TurnRefusal> take(const Tree& turn, bool counts);
  /// For an update that the server has not used.
  void take_back(const Tree& turn);

 private:
  Result<Spend> read();
  Status write(Spend& spend);
  void report(const Spend& spend);
  double epsilon_of(const Spend& spend) const;
  std::optional<TurnRefusal> add_turn(Spend& spend, const Tree& turn) const;
  std::optional<TurnRefusal> check_apps_limits(const Spend& spend) const;

  Records records_;
  const RunnerOptions& options_;
  Outcome& outcome_;
  bool is_damaged_ = false;  // when it was last read
};

}  // namespace redpoll::sdk
