// Measures what a private job gives away, with canary devices in a simulation of it (Andrew et al., "One-shot
// Empirical Privacy Estimation for Federated Learning", 2023).
#pragma once

#include "host/simulator/audit/leakage.h"
#include "host/simulator/setup.h"

namespace redpoll {

constexpr int64_t kMinCanaries = 20;
constexpr int64_t kMaxCanaries = 100'000;

/// A simulation with canaries, and what is claimed of it.
struct AuditSetup {
  Setup setup;
  PrivacyPlan claim;          // of the job's own rounds, without what its starting model has spent
  double claimed_signal = 0;  // as `Evidence::signal`
  std::shared_ptr<const CanaryDirections> directions;
};

/// With 0 `canaries`, it takes 1,000, or as many as have a place. It refuses a job whose audit could show
/// nothing.
Result<AuditSetup> set_up_audit(const Job& job, InMemory given, int64_t canaries);

struct AuditOptions {
  int threads = 0;  // 0 for one on each processor
  std::function<void(int64_t rounds_done)> on_round;
  std::function<bool()> cancelled;  // as in `SimulationOptions`
};

struct Audit {
  std::string name;
  double claim = 0;  // epsilon
  double delta = 0;
  int64_t rounds = 0;
  int64_t canaries = 0;            // that took part
  int64_t max_participations = 0;  // the most rounds that one of them was in
  Leakage final_model;
  Leakage all_versions;
  std::optional<double> margin;  // of all versions; see `margin_of`
  std::vector<std::string> warnings;

  double lower_bound() const { return std::max(final_model.lower_bound, all_versions.lower_bound); }
  bool is_within_claim() const { return lower_bound() <= claim; }
};

/// It scores no model, and keeps none.
Result<Audit> run_audit(AuditSetup prepared, const AuditOptions& options = {});

/// What `redpoll audit --json` prints.
Tree summary_of(const Audit& audit);

}  // namespace redpoll
