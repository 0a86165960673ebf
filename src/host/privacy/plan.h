// A job's differential privacy: its noise, its limits, and what it has spent.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "host/job/job.h"
#include "host/privacy/accountant.h"
#include "host/privacy/tree.h"

namespace redpoll {

/// A served job's rounds form one branch, until its state is put back from a backup. Then a new branch starts
/// at the backup's version, and releases rounds that another has already released.
struct Branch {
  int64_t start = 0;  // it has released the versions after this one,
  int64_t end = 0;    // up to this one

  bool operator==(const Branch&) const = default;
};

/// By id; that of a job's first branch is empty.
using Branches = std::map<std::string, Branch>;

struct PrivacyPlan {
  PrivacySettings settings;
  double noise_multiplier = 0;
  double sampling_rate = 0;  // 0 unless Poisson sampling is claimed; without it, the next three apply
  Participation limits;
  int64_t tree_height = 0;
  Blt blt;                         // in place of a tree
  int64_t rounds = 0;              // the job's, or as many as its budget allows
  std::vector<Mechanism> earlier;  // that the starting model has been through

  bool unmasker_adds_noise = false;

  // Of a served job.
  std::string job_id;
  std::string branch;        // the one that it is on
  int64_t branch_start = 0;  // as `Branch::start`
  Branches lost;             // the others

  /// The rounds after which the noise starts afresh.
  int64_t block() const { return blt.is_on() ? blt.block : int64_t{1} << tree_height; }
  /// All that has been released after so many rounds, with the earlier mechanisms and those of lost branches.
  std::vector<Mechanism> mechanisms_after(int64_t rounds_done) const;
  double epsilon_after(int64_t rounds_done) const;
  /// Lowers `rounds` to as many as the budget allows, if there is one, but not below `branch_start`.
  void keep_to_budget();
};

/// How many devices the job itself says that there are, or 0. It is all that a server knows of its fleet.
int64_t stated_devices(const Job& job);

/// For a job with `[privacy]`. `model` may be null, and `devices` is 0 if the fleet is unknown. Refuses a
/// budget that is spent or allows no round, and a job whose limits would have to follow from an unknown
/// fleet.
Result<PrivacyPlan> plan_privacy(const Job& job, const Model* model, int64_t devices);

/// The root mean square, over the plan's rounds, of the noise in each number of their running sum, in clip
/// norms.
double noise_in_running_sum(const PrivacyPlan& plan);

/// The privacy that a job has spent, as its summary and status show it.
Tree::Table spend_of(const PrivacyPlan& plan, int64_t rounds_done);

/// The record of spend that `stamp_privacy` stores in a model; null for no mechanisms.
Tree stamp_of(std::span<const Mechanism> mechanisms, double delta);
/// The same for a job that has released so many rounds; null if it gives no privacy.
Tree stamp_after(const std::optional<PrivacyPlan>& plan, int64_t rounds_done);

/// What the guarantee rests on, in plain sentences.
std::vector<std::string> assumptions_of(const PrivacyPlan& plan, const Job& job);

}  // namespace redpoll
