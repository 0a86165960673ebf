#include "host/privacy/noise.h"

#include <sodium.h>

#include <bit>

namespace redpoll {
namespace {

// True with probability exp(-part / whole). Algorithm 1 of Canonne et al.
bool bernoulli_exp(Wide part, Wide whole, SecretRandom& random) {
  for (; part > whole; part -= whole) {
    if (!bernoulli_exp(1, 1, random)) return false;
  }
  uint64_t k = 1;
  while (bernoulli(part, whole * k, random)) ++k;
  return k % 2 == 1;
}

uint64_t uniform_below(uint64_t bound, SecretRandom& random) {
  while (true) {
    const uint64_t drawn = random.word() & (std::bit_ceil(bound) - 1);
    if (drawn < bound) return drawn;
  }
}

void add_node(std::span<int64_t> sums, int64_t deviation, const Key& seed, int64_t sign) {
  SecretRandom random(seed);
  for (int64_t& sum : sums)
    sum = static_cast<int64_t>(static_cast<uint64_t>(sum) +
                               static_cast<uint64_t>(sign * discrete_gaussian(deviation, random)));
}

}  // namespace

void SecretRandom::refill() {
  RP_CHECK(refills_ > 0 || sodium_init() >= 0);
  crypto_stream_chacha20(reinterpret_cast<unsigned char*>(words_.data()), sizeof(words_),
                         reinterpret_cast<const unsigned char*>(&refills_), seed_.data());
  ++refills_;
  words_left_ = words_.size();
}

bool SecretRandom::bit() {
  if (bits_left_ == 0) {
    bits_ = word();
    bits_left_ = 64;
  }
  return ((bits_ >> --bits_left_) & 1U) != 0;
}

// A uniform number is compared with the probability, one binary digit at a time.
bool bernoulli(Wide part, Wide whole, SecretRandom& random) {
  while (true) {
    part *= 2;
    const bool digit = part >= whole;
    part -= digit ? whole : 0;
    if (random.bit() != digit) return digit;
  }
}

// Their algorithms 2 and 3: a discrete Laplace number of the same scale, and rejection sampling.
int64_t discrete_gaussian(int64_t deviation, SecretRandom& random) {
  const auto scale = static_cast<uint64_t>(deviation);
  while (true) {
    uint64_t size = uniform_below(scale, random);
    if (!bernoulli_exp(size, scale, random)) continue;
    while (bernoulli_exp(1, 1, random)) size += scale;
    const bool is_negative = random.bit();
    if (is_negative && size == 0) continue;
    const Wide apart = size > scale ? size - scale : scale - size;
    if (bernoulli_exp(apart * apart, Wide{2} * scale * scale, random))
      return static_cast<int64_t>(size) * (is_negative ? -1 : 1);
  }
}

void add_round_noise(std::span<int64_t> sums, int64_t deviation, int64_t height, int64_t round,
                     const Key& fresh_seed, std::string& live_seeds) {
  constexpr size_t kDigits = 2 * kKeyBytes;
  const uint64_t block = uint64_t{1} << static_cast<uint64_t>(height);
  const uint64_t position = static_cast<uint64_t>(round - 1) % block + 1;
  // If a seed were lost, its node's noise would stay in, which costs accuracy and no privacy.
  for (int replaced = std::countr_zero(position); replaced > 0 && live_seeds.size() >= kDigits; --replaced) {
    const Result<Key> seed = key_from_hex(std::string_view(live_seeds).substr(live_seeds.size() - kDigits));
    if (seed.ok()) add_node(sums, deviation, *seed, -1);
    live_seeds.resize(live_seeds.size() - kDigits);
  }
  add_node(sums, deviation, fresh_seed, 1);
  if (position < block) live_seeds += to_hex(fresh_seed);
}

}  // namespace redpoll
