// The keys that a job verifies JWTs with, kept in step with its provider's file or URL.
#pragma once

#include <atomic>
#include <future>

#include "services/common/jwt.h"
#include "services/server/core/job_parts/device_activity.h"

namespace redpoll {

/// The keys are read on a thread of their own, so a slow provider holds nothing up. The last good set is
/// stored with the job.
class ProviderKeys {
 public:
  ProviderKeys(JobStore& store, const Registration& registration, DeviceActivity& activity)
      : store_(store), registration_(registration), activity_(activity) {}
  ~ProviderKeys() { is_stopping_ = true; }

  /// The error is of the kind `kIo` if the token's key may be a new one, which the provider is being asked
  /// for.
  Result<JwtClaims> verify(std::string_view token, Time now);
  /// Starts a reading that is due, and adopts one that has ended. It never waits.
  void maintain(Database& database, Time now);

  /// For the job's status; null if the job takes no JWTs.
  Tree view();

 private:
  using Clock = std::chrono::steady_clock;

  const JwtVerifier& verifier();
  bool is_due() const;
  void adopt(Database& database, const Result<KeySet>& read, Time now);

  JobStore& store_;
  const Registration& registration_;
  DeviceActivity& activity_;

  int64_t amendments_ = -1;  // the job's, when the next three were last checked
  std::string source_;       // a hash of where the keys come from
  std::string key_set_;      // the one in use
  std::string pem_;
  JwtVerifier verifier_;

  // Readings are numbered from 1 as they begin.
  int64_t readings_ = 0;
  int64_t last_good_reading_ = 0;
  std::map<std::string, int64_t> missing_keys_;  // by the hash of its id, `readings_` when it was first named
  bool lacks_key_ = false;                       // these two: since the last reading began
  bool was_used_ = false;
  std::optional<Clock::time_point> last_begun_;
  std::optional<Time> read_at_;
  std::optional<std::string> trouble_;

  std::string reading_source_;
  std::atomic<bool> is_stopping_ = false;
  std::future<Result<KeySet>> reading_;  // last, since its destructor waits for the thread
};

}  // namespace redpoll
