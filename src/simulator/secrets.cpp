#include "simulator/secrets.h"

#include <sodium.h>

#include <cmath>

#include "base/random.h"
#include "federation/privacy/noise.h"

namespace redpoll {

namespace {

Key derived_from(const Key& secret, const std::string& name) {
  Key key;
  crypto_generichash(key.data(), key.size(), reinterpret_cast<const unsigned char*>(name.data()), name.size(),
                     secret.data(), secret.size());
  return key;
}

}  // namespace

Key secret_for(const Setup& setup, std::string_view purpose, int64_t version) {
  const Job& job = setup.job;
  if (job.privacy.noise != "seeded")
    return setup.shared_secret ? derived_from(*setup.shared_secret, text(purpose, " ", version))
                               : fresh_key();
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
