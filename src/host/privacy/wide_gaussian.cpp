#include "host/privacy/wide_gaussian.h"

#include <array>

namespace redpoll {
namespace {

// Strip k has the weight exp(-k² / kTwiceVariance).
constexpr uint64_t kTwiceVariance = 2 * kStripsPerDeviation * kStripsPerDeviation;
constexpr size_t kStrips = 12 * kStripsPerDeviation;  // a Gaussian has 2^-108 beyond
constexpr unsigned kGuideBits = 13;
constexpr Wide kAlmostOne = ~Wide{0};

// Of two fractions of 128 bits, to within 3 in the last place.
Wide product_of(Wide a, Wide b) {
  const auto high = [](Wide x) { return x >> 64U; };
  const auto low = [](Wide x) { return Wide{static_cast<uint64_t>(x)}; };
  return high(a) * high(b) + high(high(a) * low(b)) + high(low(a) * high(b));
}

struct StripTable {
  std::array<Wide, kStrips> cumulative{};
  /// For each value of a uniform number's first bits, the first strip that it can be in.
  std::array<uint16_t, size_t{1} << kGuideBits> guide{};

  StripTable() {
    Wide base = 0;  // exp(-1 / kTwiceVariance), by Taylor's series
    Wide term = kAlmostOne;
    for (uint64_t order = 1; term > 0; term /= kTwiceVariance * order++)
      base += order % 2 == 1 ? term : -term;
    // The weights add up to about 80.7. What they leave of 81 is drawn again.
    Wide weight = kAlmostOne / 81;
    Wide ratio = base;
    for (size_t strip = 0; strip < kStrips; ++strip) {
      cumulative[strip] = weight + (strip > 0 ? cumulative[strip - 1] : 0);
      weight = product_of(weight, ratio);
      ratio = product_of(ratio, product_of(base, base));
    }
    for (size_t first = 0, strip = 0; first < guide.size(); ++first) {
      while (strip < kStrips && cumulative[strip] >> (128 - kGuideBits) < first) ++strip;
      guide[first] = static_cast<uint16_t>(strip);
    }
  }

  /// `kStrips` for none. The uniform number's second word is drawn only where it matters.
  uint64_t draw(SecretRandom& random) const {
    const uint64_t word = random.word();
    uint64_t strip = guide[word >> (64 - kGuideBits)];
    while (strip < kStrips && cumulative[strip] >> 64U < word) ++strip;
    if (strip == kStrips || cumulative[strip] >> 64U > word) return strip;
    const Wide uniform = Wide{word} << 64U | random.word();
    while (strip < kStrips && cumulative[strip] <= uniform) ++strip;
    return strip;
  }
};

const StripTable& strip_table() {
  static const StripTable table;
  return table;
}

// True with probability exp(-gamma), where gamma = part / (kTwiceVariance · square) is below 1. It is
// algorithm 1 of Canonne et al., whose first uniform number is (leading + a fraction) / kTwiceVariance.
bool accepts(Wide part, Wide square, uint64_t leading, SecretRandom& random) {
  const Wide below = leading * square;
  if (part <= below || (part - below < square && !bernoulli(part - below, square, random))) return true;
  uint64_t k = 2;
  while (bernoulli(part, square * kTwiceVariance * k, random)) ++k;
  return k % 2 == 1;
}

}  // namespace

void sample_wide_gaussian(std::span<int64_t> samples, int64_t strip_width, SecretRandom& random) {
  const StripTable& table = strip_table();
  const auto width = static_cast<uint64_t>(strip_width);
  const uint64_t uneven = -width % width;  // Lemire's uniform integers
  uint64_t spare = 0;                      // random bits, for four proposals
  for (size_t filled = 0, proposals = 0; filled < samples.size(); spare >>= 16U) {
    if (proposals++ % 4 == 0) spare = random.word();
    const uint64_t strip = table.draw(random);
    const Wide scaled = Wide{random.word()} * width;
    const auto offset = static_cast<uint64_t>(scaled >> 64U);
    const uint64_t size = strip * width + offset;
    const uint64_t is_negative = (spare >> 15U) & 1U;
    if (strip == kStrips || static_cast<uint64_t>(scaled) < uneven || (size == 0 && is_negative != 0))
      continue;
    // Here gamma < (2 · strip + 1) / kTwiceVariance, so the leading bits nearly always decide.
    const uint64_t leading = spare % kTwiceVariance;
    if (leading > 2 * strip ||
        accepts(Wide{offset} * (offset + 2 * strip * width), Wide{width} * width, leading, random))
      samples[filled++] = static_cast<int64_t>((size ^ -is_negative) + is_negative);
  }
}

Wide cumulative_chance_of_strip(size_t strip) { return strip_table().cumulative.at(strip); }

}  // namespace redpoll
