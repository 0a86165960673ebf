#include "base/random.h"

#include <cmath>
#include <numbers>

#include "base/result.h"

namespace redpoll {
namespace {

// The increment and finaliser of SplitMix64 (Steele, Lea and Flood, 2014).
constexpr uint64_t kIncrement = 0x9E3779B97F4A7C15;

uint64_t mix(uint64_t word) {
  word = (word ^ (word >> 30U)) * 0xBF58476D1CE4E5B9;
  word = (word ^ (word >> 27U)) * 0x94D049BB133111EB;
  return word ^ (word >> 31U);
}

}  // namespace

RandomKey::RandomKey(uint64_t seed) : bits_(mix(seed + kIncrement)) {}

RandomKey RandomKey::with(uint64_t part) const { return RandomKey(~at(part)); }

RandomKey RandomKey::with(std::string_view part) const {
  RandomKey key = with(part.size());
  for (const char character : part) key = key.with(static_cast<unsigned char>(character));
  return key;
}

uint64_t RandomKey::at(uint64_t counter) const { return mix(bits_ + (counter + 1) * kIncrement); }

double Random::uniform() { return static_cast<double>(bits() >> 11U) * 0x1p-53; }

uint64_t Random::below(uint64_t bound) {
  RP_CHECK(bound > 0);
  const uint64_t uneven = (0 - bound) % bound;  // 2^64 mod bound
  uint64_t drawn = bits();
  while (drawn < uneven) drawn = bits();
  return drawn % bound;
}

double Random::normal() {
  const double radius = std::sqrt(-2 * std::log(1 - uniform()));
  return radius * std::cos(2 * std::numbers::pi * uniform());
}

}  // namespace redpoll
