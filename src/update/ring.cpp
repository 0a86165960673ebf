#include "update/ring.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "update/accumulator.h"
#include "update/clipping.h"

namespace redpoll {
namespace {

// A counter has up to 53 bits, and a word of the ring has room for 33 beside the weights.
constexpr int64_t kCounterHalf = int64_t{1} << 27;

// Gives the sum of the squares. Above an offset, a cast rounds down.
int64_t round_by_chance(std::span<const float> numbers, double scale, int64_t top, Random& random,
                        std::span<int64_t> out) {
  constexpr double kOffset = 0x1p40;
  int64_t squares = 0;
  uint64_t chances = 0;  // four of 16 bits
  for (size_t i = 0; i < numbers.size(); ++i) {
    chances = i % 4 == 0 ? random.bits() : chances >> 16U;
    const auto fine =
        static_cast<int64_t>(std::min(std::max(numbers[i] * scale * 0x1p16, -kOffset), kOffset) + kOffset);
    const int64_t steps =
        (fine + static_cast<int64_t>(chances & 0xFFFFU) - static_cast<int64_t>(kOffset)) >> 16;
    out[i] = std::clamp(steps, -top, top);
    squares += out[i] * out[i];
  }
  return squares;
}

// Rounding may lengthen a vector, so it is tried again until it does not by much. Each try succeeds with a
// chance above 39% (Kairouz, Liu and Steinke, 2021, section 4).
void round_to_steps(const std::vector<float>& numbers, double share, const UploadTerms& terms, RandomKey key,
                    std::span<int64_t> out) {
  const double limit =
      terms.clip_norm > 0 ? rounded_norm(terms.clip_norm / terms.step, numbers.size()) : INFINITY;
  Random random(key);
  while (std::sqrt(static_cast<double>(round_by_chance(numbers, share / terms.step,
                                                       most_steps(terms.compression), random, out))) > limit)
    continue;
}

}  // namespace

std::pair<int64_t, int64_t> ring_sizes(const UploadTerms& terms, const UpdateLayout& layout) {
  return {
      layout.differences + (terms.first_clip_norm > 0 ? 1 : 0),
      terms.is_private ? 0 : layout.values + (terms.masks_counters ? 2 * layout.counters : 0) + kRingCounts};
}

int64_t most_steps(Compression compression) {
  return compression == Compression::kInt4 ? 7 : compression == Compression::kInt8 ? 127 : 32'767;
}

double rounded_norm(double norm, size_t count) {
  const auto size = static_cast<double>(count);
  return std::sqrt(norm * norm + size / 4 + norm + std::sqrt(size) / 2);
}

std::optional<int64_t> mean_counter(int64_t high, int64_t low, int64_t weight) {
  const auto is_sum = [&](int64_t half) {
    return half <= weight * kCounterHalf && half >= -weight * kCounterHalf;
  };
  if (!is_sum(high) || !is_sum(low)) return std::nullopt;
  const int64_t rest = high % weight * kCounterHalf + low;
  return high / weight * kCounterHalf + std::llround(static_cast<double>(rest) / static_cast<double>(weight));
}

void to_ring(Update& update, const UploadTerms& terms, RandomKey key) {
  add_vote(update, terms);
  const int64_t examples = std::min(update.examples, terms.weight_cap);
  const int64_t weight =
      integer_weight(static_cast<double>(examples) / static_cast<double>(terms.weight_cap));
  update.ring.assign(static_cast<size_t>(terms.masking.narrow + terms.masking.wide), 0);
  const std::span<int64_t> narrow = std::span(update.ring).first(update.differences.size());
  if (terms.step > 0) {
    round_to_steps(update.differences, static_cast<double>(weight) / kMaxWeight, terms, key, narrow);
  } else {
    add_scaled(narrow, update.differences, kDifferenceGrid, weight);
  }
  if (!terms.is_private) {
    add_scaled(std::span(update.ring).subspan(narrow.size(), update.values.size()), update.values, kValueGrid,
               weight);
    if (terms.masks_counters) {
      size_t at = narrow.size() + update.values.size();
      for (const int64_t counter : std::exchange(update.counters, {})) {
        update.ring[at++] = counter / kCounterHalf * weight;
        update.ring[at++] = counter % kCounterHalf * weight;
      }
    }
    constexpr double kLargestLoss = 0x1p16;
    const std::span<int64_t> counts = std::span(update.ring).last(kRingCounts);
    counts[0] = weight;
    counts[1] = update.has_loss ? std::min(examples, kMaxWeight) : 0;
    counts[2] =
        counts[1] * std::llround(std::clamp(update.loss, -kLargestLoss, kLargestLoss) / kRingLossUnit);
  }
  update.differences.clear();
  update.values.clear();
  update.examples = 1;
  update.has_loss = update.is_clipped = false;
}

}  // namespace redpoll
