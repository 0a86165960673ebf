// The unmasker's rules and its stored state: its key, the seeds that it has seen, the sums that it has
// released, and each device's turns in them.
#pragma once

#include <memory>
#include <variant>

#include "base/hex.h"
#include "device/update/masking.h"
#include "services/sql/database.h"
#include "services/unmasker/messages.h"

namespace redpoll::unmasker {

/// Why the unmasker refuses a request or a seed.
struct Objection {
  std::string reason;  // docs/protocol.md lists them
  std::string message;
};

/// It stores each decision before it returns it. One thread at a time may use it.
class Vault {
 public:
  using Release = std::variant<std::vector<int64_t>, Objection>;

  /// What it insists on, whatever a job says.
  struct Demands {
    int64_t min_threshold = 2;
    double min_noise = 0;  // as `noise_for_one_turn`
  };

  /// Makes the key if the database is new. The key is in the same file as the record of its use, so that
  /// neither can outlive the other.
  static Result<Vault> open(const std::string& path, Demands demands, Access access = Access::kServe);

  /// Fails if its files have been moved or deleted.
  Status check_storage() { return database_->commit(); }

  std::string public_key() const { return to_hex(public_); }

  /// Checks that the terms name this unmasker's key, and meet its demands.
  std::optional<Objection> objection_to(const MaskingTerms& terms) const;

  /// For each seed, why it could not be released, if so. A valid one is recorded as its task's alone.
  Result<std::vector<std::optional<Objection>>> check(const SeedRequest& request);

  /// The sum of the masks, less any noise. The same seeds, in any order, get the same answer again; if it
  /// has noise, only until the job's next release.
  Result<Release> release(SeedRequest request);

  /// Wipes the BLT's buffers and the latest answer of a job that has ended after so many rounds, unless it
  /// has gone on since. The rounds and the turns stay counted, so it costs no privacy if the job does go on.
  Status forget(const MaskingTerms& terms, int64_t rounds);

 private:
  struct OpenedSeed {
    Key seed;
    Key binding;         // the hash of the terms and the task that it was sealed for
    std::string hash;    // of the seed, which itself is never stored
    std::string device;  // its pseudonym, if the device has sealed that
  };

  // All that decides the noise of one release.
  struct NoiseState {
    int64_t round = 1;
    std::string fresh_seed;
    std::string live_seeds;
    bool was_forgotten = false;  // since the round before
  };

  Vault(std::unique_ptr<Database> database, Demands demands)
      : database_(std::move(database)), demands_(demands) {}

  std::variant<OpenedSeed, Objection> unseal(const MaskingTerms& terms, const SealedSeed& sealed) const;
  /// Whether it has been released, or recorded for another task.
  bool is_used_elsewhere(const OpenedSeed& opened);
  /// Why the seed cannot be in this round of the job, if it cannot.
  std::optional<Objection> objection_to_use(const OpenedSeed& opened, int64_t task, const MaskingTerms& terms,
                                            const std::string& job, int64_t round);
  std::variant<std::vector<OpenedSeed>, Objection> unseal_all(const SeedRequest& request) const;
  std::optional<NoiseState> earlier_release(const std::string& name);
  NoiseState next_noise(const std::string& job);
  Release answer(const SeedRequest& request, const std::vector<OpenedSeed>& seeds);
  /// `job` is the hash of the terms. It advances `noise.live_seeds`, and a BLT's stored buffers.
  std::vector<int64_t> sum_of(const std::vector<OpenedSeed>& seeds, const MaskingTerms& terms,
                              const std::string& job, NoiseState& noise);
  void record_use(const std::vector<OpenedSeed>& seeds, const std::string& job, int64_t round);

  std::unique_ptr<Database> database_;
  Demands demands_;
  Key secret_{};
  Key public_{};
};

}  // namespace redpoll::unmasker
