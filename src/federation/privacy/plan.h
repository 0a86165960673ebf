// A job's differential privacy: its noise, its limits, and what it has spent.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "federation/job.h"
#include "federation/privacy/accountant.h"
#include "federation/privacy/tree.h"

namespace redpoll {

struct PrivacyPlan {
  PrivacySettings settings;
  double noise_multiplier = 0;
  double sampling_rate = 0;  // 0 where no sampling is claimed; then the next two hold
  Participation limits;
  int64_t tree_height = 0;
  int64_t rounds = 0;              // the job's, or as many as its budget allows
  std::vector<Mechanism> earlier;  // that the starting model has been through

  /// With the earlier mechanisms.
  std::vector<Mechanism> mechanisms_after(int64_t rounds_done) const;
  double epsilon_after(int64_t rounds_done) const;
};

/// For a job with `[privacy]`. `model` may be null, and `devices` is needed only for Poisson sampling.
/// Refuses a budget that is spent, or allows no round.
Result<PrivacyPlan> plan_privacy(const Job& job, const Model* model, int64_t devices);

/// As summaries and the status have it.
Tree::Table spend_of(const PrivacyPlan& plan, int64_t rounds_done);

/// Stores the spend with a model that has had so many rounds; without a plan, takes any earlier claim away.
void record_spend(Model& model, const std::optional<PrivacyPlan>& plan, int64_t rounds_done);
/// Null if the model has none.
Tree recorded_spend(const Model& model);

/// What the guarantee rests on, in plain sentences.
std::vector<std::string> assumptions_of(const PrivacyPlan& plan, const Job& job);

}  // namespace redpoll
