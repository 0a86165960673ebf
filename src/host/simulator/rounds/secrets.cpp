#include "host/simulator/rounds/secrets.h"

#include <sodium.h>

#include <cmath>

#include "base/random.h"
#include "host/privacy/noise.h"

namespace redpoll {

namespace {

Key derived_from(const Key& secret, const std::string& name) {
  Key key;
  crypto_generichash(key.data(), key.size(), reinterpret_cast<const unsigned char*>(name.data()), name.size(),
                     secret.data(), secret.size());
  return key;
}

Key secret_of_version(const Setup& setup, int64_t version) {
  RP_CHECK(setup.shared_secret && version >= setup.secret_version);
  Key secret = *setup.shared_secret;
  for (int64_t at = setup.secret_version; at < version; ++at) secret = derived_from(secret, "next round");
  return secret;
}

}  // namespace

void ratchet_secret(Setup& setup, int64_t version) {
  if (!setup.shared_secret) return;
  setup.shared_secret = secret_of_version(setup, version);
  setup.secret_version = version;
}

Key secret_for(const Setup& setup, std::string_view purpose, int64_t version) {
  const Job& job = setup.job;
  if (has_secret_noise(job)) return derived_from(secret_of_version(setup, version), std::string(purpose));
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
