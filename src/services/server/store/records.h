// What a server stores of a job beside the coordinator's state. Times count from 1970.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "host/coordinator/store.h"
#include "host/job/custom_metrics.h"
#include "host/job/scores.h"

namespace redpoll {

/// In place of a job's key, for the server's own rows and work.
constexpr int64_t kNoJob = 0;

struct JobRecord {
  int64_t key = 0;  // within this server's state; later jobs have larger ones
  std::string id;
  std::string name;
  Time created{};
  std::string token_hash;
};

struct DeviceRecord {
  std::string id;
  std::string credential_hash;  // empty if it has never enrolled
  Time expires{};               // 0 for never
  bool revoked = false;
  std::string user;           // the subject of its JWTs; empty if it has shown none
  Time seen{};                // about when it was last heard from; 0 if that is not known
  bool is_inherited = false;  // from an earlier job, and has not been heard from in this one

  bool has_expired(Time now) const { return expires != Time(0) && now >= expires; }
  /// It takes part without a credential, by a JWT or over FLARE's protocol.
  bool is_guest() const { return credential_hash.empty() && seen != Time(0); }
  /// No device has this id, though it may be revoked.
  bool is_blank() const { return credential_hash.empty() && seen == Time(0); }
  /// Whether it revokes the user who has this id too, since a JWT's subject may also be a device's id.
  bool bans_user() const { return revoked && (user.empty() || user == id); }
};

/// A version, and the round that made it. Version 0 is the first model, and has no updates.
struct RoundRecord {
  int64_t version = 0;
  Time closed{};
  RoundTally tally;
  int64_t bytes_up = 0;  // these two: since the job began
  int64_t bytes_down = 0;
  std::optional<Score> score;            // on the job's evaluation data
  std::optional<ScoreSheet> on_devices;  // so far
  CustomScores custom;                   // beside `score`

  /// `metrics_of` its scores, and then the custom ones.
  Tree::Table metrics() const {
    Tree::Table all = metrics_of(score, on_devices);
    all.insert(all.end(), custom.begin(), custom.end());
    return all;
  }

  std::optional<double> train_loss() const {
    return tally.examples == 0 ? std::nullopt
                               : std::optional(tally.loss_sum / static_cast<double>(tally.examples));
  }
  double mean_staleness() const {
    return tally.updates == 0 ? 0 : static_cast<double>(tally.staleness) / static_cast<double>(tally.updates);
  }
};

/// How often something has happened to the devices of one cohort.
struct FunnelCount {
  std::string event;  // one of core/funnel.h
  std::string cohort;
  int64_t count = 0;
};

}  // namespace redpoll
