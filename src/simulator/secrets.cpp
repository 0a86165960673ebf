#include "simulator/secrets.h"

#include <cmath>

#include "base/random.h"
#include "federation/privacy/noise.h"

namespace redpoll {

Key secret_for(const Job& job, std::string_view purpose, int64_t version) {
  if (job.privacy.noise != "seeded") return fresh_key();
  Random random(
      RandomKey(static_cast<uint64_t>(job.seed)).with(purpose).with(static_cast<uint64_t>(version)));
  Key key;
  for (unsigned char& byte : key) byte = static_cast<unsigned char>(random.bits());
  return key;
}

std::vector<int64_t> poisson_sample(int64_t devices, double rate, const Key& seed) {
  // Rounded down, so that the true chance is never above the one that is accounted for.
  const auto bound = static_cast<uint64_t>(std::ldexp(rate, 63));
  SecretRandom random(seed);
  std::vector<int64_t> sample;
  for (int64_t device = 0; device < devices; ++device) {
    if (random.word() >> 1U < bound) sample.push_back(device);
  }
  return sample;
}

}  // namespace redpoll
