// Discrete Gaussian noise, sampled exactly with integers alone (Canonne, Kamath and Steinke, 2020) from
// ChaCha20's stream.
#pragma once

#include <array>
#include <span>
#include <string>

#include "device/update/guarantee.h"
#include "device/update/masking.h"

namespace redpoll {

__extension__ using Wide = unsigned __int128;

/// A cryptographic random stream: its bits cannot be guessed without the seed.
class SecretRandom {
 public:
  explicit SecretRandom(const Key& seed) : seed_(seed) {}

  uint64_t word() {
    if (words_left_ == 0) refill();
    return words_[--words_left_];
  }
  bool bit();

 private:
  void refill();

  Key seed_;
  uint64_t refills_ = 0;
  std::array<uint64_t, 128> words_{};
  size_t words_left_ = 0;
  uint64_t bits_ = 0;
  unsigned bits_left_ = 0;
};

/// True with probability `part / whole`.
bool bernoulli(Wide part, Wide whole, SecretRandom& random);

/// The probability of `x` is proportional to exp(-x² / (2 deviation²)).
int64_t discrete_gaussian(int64_t deviation, SecretRandom& random);

/// Adds a round's noise under tree aggregation; see tree.h. That is the noise of the node that this round
/// (from 1) ends, minus the noise of the smaller nodes that the new one covers. `live_seeds` is a stack of
/// the seeds of the nodes that are not yet covered, in hexadecimal. Sums wrap around.
void add_round_noise(std::span<int64_t> sums, int64_t deviation, int64_t height, int64_t round,
                     const Key& fresh_seed, std::string& live_seeds);

}  // namespace redpoll
