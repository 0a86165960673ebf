// The unmasker's rules and memory: its key, the seeds that it has seen, and the sums that it has released.
#pragma once

#include <memory>
#include <variant>

#include "device/update/masking.h"
#include "services/sql/database.h"
#include "services/unmasker/messages.h"

namespace redpoll::unmasker {

struct Objection {
  std::string reason;  // wrong_key, below_threshold, foreign_seed or reused_seed
  std::string message;
};

/// All that it answers is on the disk first. One thread at a time may use it.
class Vault {
 public:
  /// Makes the key at first. That lies in the same file as the record of its use, so that neither can outlive
  /// the other.
  static Result<Vault> open(const std::string& path, int64_t min_threshold, Access access = Access::kServe);

  /// Fails if its files are gone from their place.
  Status check_storage() { return database_->commit(); }

  const std::string& public_key() const { return public_hex_; }

  /// To the terms themselves.
  std::optional<Objection> objection_to(const MaskingTerms& terms) const;

  /// For each seed, why it could not be released, if so. A sound one is from then on its task's alone.
  Result<std::vector<std::optional<Objection>>> check(const SeedRequest& request);

  /// The sum of the masks, less any noise. The same seeds, in any order, get the same answer again; if it
  /// has noise, only until the job's next release.
  Result<std::variant<std::vector<int64_t>, Objection>> release(SeedRequest request);

 private:
  // A seed, and what tells it apart without giving it away.
  struct Opened {
    Key seed;
    Key binding;
    std::string mark;
  };

  // All that decides the noise of one release.
  struct Noise {
    int64_t round = 1;
    std::string fresh_seed;
    std::string live_seeds;
  };

  Vault(std::unique_ptr<Database> database, int64_t min_threshold)
      : database_(std::move(database)), min_threshold_(min_threshold) {}

  std::variant<Opened, Objection> unseal(const MaskingTerms& terms, const SealedSeed& sealed) const;
  bool is_spoken_for(const Opened& opened);
  std::optional<Noise> earlier_release(const std::string& name);
  Noise next_noise(const std::string& job);

  std::unique_ptr<Database> database_;
  int64_t min_threshold_;
  Key secret_{};
  Key public_{};
  std::string public_hex_;
};

}  // namespace redpoll::unmasker
