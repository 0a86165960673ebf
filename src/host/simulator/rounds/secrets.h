// Secret random seeds for a private simulation's noise and sampling. Each round's follow from one secret,
// which a checkpoint holds, so a round that is run again is the same release and spends nothing. The next
// round's secret is a hash of this one's, so a checkpoint says nothing of the seeds before it.
#pragma once

#include <vector>

#include "host/simulator/setup.h"

namespace redpoll {

/// Whether the run has `Setup::shared_secret`. Seeded noise follows from the job's seed instead.
inline bool has_secret_noise(const Job& job) {
  return job.privacy.is_on && job.privacy.noise != NoiseSource::kSeeded;
}

/// Moves the set-up's secret on to a later version, and so forgets those before it.
void ratchet_secret(Setup& setup, int64_t version);

/// The same on every rank. The version must not be before that of the set-up's secret.
Key secret_for(const Setup& setup, std::string_view purpose, int64_t version);

/// Each of so many devices by this chance, on its own.
std::vector<int64_t> poisson_sample(int64_t devices, double rate, const Key& seed);

}  // namespace redpoll
