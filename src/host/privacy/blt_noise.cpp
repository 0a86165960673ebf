// docs/noise.md says why this finite precision keeps the guarantee.
#include "host/privacy/blt_noise.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "host/privacy/wide_gaussian.h"

namespace redpoll {
namespace {

__extension__ using SignedWide = __int128;

// The noise is made on a grid 2^shift times as fine as the sum's, on which its deviation is above half of
// kMaxDeviation.
int fine_shift(int64_t deviation) {
  return std::countl_zero(static_cast<uint64_t>(deviation - 1)) -
         std::countl_zero(static_cast<uint64_t>(kMaxDeviation - 1));
}

// Turns one number's z into its noise, and moves its buffers on.
int64_t correlate(int64_t z, const Blt& blt, std::byte* stored) {
  std::array<int64_t, kMaxBltBuffers> buffers{};
  SignedWide left = z;
  for (size_t i = 0; i < blt.decays.size(); ++i) {
    std::memcpy(&buffers[i], stored + i * sizeof(int64_t), sizeof(int64_t));
    left -= buffers[i];
  }
  const auto noise = static_cast<int64_t>(left);
  for (size_t i = 0; i < blt.decays.size(); ++i) {
    const auto next = static_cast<int64_t>(
        (SignedWide{buffers[i]} * blt.decays[i] + SignedWide{noise} * blt.scales[i]) >> kBltBits);
    std::memcpy(stored + i * sizeof(int64_t), &next, sizeof(int64_t));
  }
  return noise;
}

}  // namespace

Status add_blt_noise(std::span<int64_t> sums, int64_t deviation, const Blt& blt, int64_t round,
                     const Key& fresh_seed, NoiseBuffers& buffers) {
  RP_CHECK(deviation > 0 && deviation <= kMaxDeviation && blt.is_on());
  const size_t stride = blt.decays.size() * sizeof(int64_t);
  if (!buffers.empty() && buffers.size() != sums.size() * stride)
    return invalid("the noise's buffers have ", buffers.size(), " bytes, and not ", sums.size() * stride);
  if ((round - 1) % blt.block == 0) buffers.clear();
  buffers.resize(sums.size() * stride);

  const int shift = fine_shift(deviation);
  const uint64_t half = uint64_t{1} << shift >> 1U;
  const int64_t strip_width = ((deviation << shift) + kStripsPerDeviation - 1) / kStripsPerDeviation;
  SecretRandom random(fresh_seed);
  std::array<int64_t, 1024> fresh{};
  for (size_t first = 0; first < sums.size(); first += fresh.size()) {
    const size_t count = std::min(fresh.size(), sums.size() - first);
    sample_wide_gaussian(std::span(fresh).first(count), strip_width, random);
    for (size_t i = 0; i < count; ++i) {
      const auto noise =
          static_cast<uint64_t>(correlate(fresh[i], blt, buffers.data() + (first + i) * stride));
      const auto rounded = static_cast<uint64_t>(static_cast<int64_t>(noise + half) >> shift);
      sums[first + i] = static_cast<int64_t>(static_cast<uint64_t>(sums[first + i]) + rounded);
    }
  }
  if (round % blt.block == 0) buffers = NoiseBuffers();
  return {};
}

}  // namespace redpoll
