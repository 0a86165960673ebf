// The unmasker's rules and its stored state: its key, the seeds that it has seen, and the sums that it has
// released.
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
  std::string reason;  // wrong_key, below_threshold, foreign_seed or reused_seed
  std::string message;
};

/// It stores each decision before it returns it. One thread at a time may use it.
class Vault {
 public:
  using Release = std::variant<std::vector<int64_t>, Objection>;

  /// Makes the key if the database is new. The key is in the same file as the record of its use, so that
  /// neither can outlive the other.
  static Result<Vault> open(const std::string& path, int64_t min_threshold, Access access = Access::kServe);

  /// Fails if its files have been moved or deleted.
  Status check_storage() { return database_->commit(); }

  std::string public_key() const { return to_hex(public_); }

  /// Checks that the terms name this unmasker's key, and a threshold that is high enough.
  std::optional<Objection> objection_to(const MaskingTerms& terms) const;

  /// For each seed, why it could not be released, if so. A valid one is recorded as its task's alone.
  Result<std::vector<std::optional<Objection>>> check(const SeedRequest& request);

  /// The sum of the masks, less any noise. The same seeds, in any order, get the same answer again; if it
  /// has noise, only until the job's next release.
  Result<Release> release(SeedRequest request);

 private:
  struct OpenedSeed {
    Key seed;
    Key binding;       // the hash of the terms and the task that it was sealed for
    std::string hash;  // of the seed, which itself is never stored
  };

  // All that decides the noise of one release.
  struct NoiseState {
    int64_t round = 1;
    std::string fresh_seed;
    std::string live_seeds;
  };

  Vault(std::unique_ptr<Database> database, int64_t min_threshold)
      : database_(std::move(database)), min_threshold_(min_threshold) {}

  std::variant<OpenedSeed, Objection> unseal(const MaskingTerms& terms, const SealedSeed& sealed) const;
  /// Whether it has been released, or recorded for another task.
  bool is_used_elsewhere(const OpenedSeed& opened);
  std::optional<NoiseState> earlier_release(const std::string& name);
  NoiseState next_noise(const std::string& job);

  std::unique_ptr<Database> database_;
  int64_t min_threshold_;
  Key secret_{};
  Key public_{};
};

}  // namespace redpoll::unmasker
