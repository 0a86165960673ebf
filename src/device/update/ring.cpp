#include "device/update/ring.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "device/update/bounded_score.h"
#include "device/update/clipping.h"
#include "device/update/digits.h"

namespace redpoll {
namespace {

// A counter has up to 53 bits, and a word of the ring has room for 33 beside the weights.
constexpr int64_t kCounterHalf = int64_t{1} << 27;

constexpr size_t kRingCounts = 3;
constexpr double kRingLossUnit = 0x1p-16;

// The positions of digits.h that a float can fill, in units of `kValueGrid`.
constexpr int kLowestPosition = -3;
constexpr size_t kRingPositions = kInfinitePosition - kLowestPosition + 1;

// With `masks_digits`, each digit position has a word for each value, and then one for the loss.
size_t value_words(const UploadTerms& terms, size_t values) {
  return terms.masks_digits ? kRingPositions * (values + 1) : values;
}

template <class Word>
std::span<Word> words_at(std::span<Word> wide, size_t values, int position) {
  return wide.subspan(static_cast<size_t>(position - kLowestPosition) * (values + 1), values + 1);
}

// Stochastic rounding; gives the sum of the squares. The offset makes each number positive, so that a cast
// rounds it down.
int64_t round_stochastically(std::span<const float> numbers, double scale, int64_t top, Random& random,
                             std::span<int64_t> out) {
  constexpr double kOffset = 0x1p40;
  int64_t squares = 0;
  uint64_t draws = 0;  // four of 16 bits
  for (size_t i = 0; i < numbers.size(); ++i) {
    draws = i % 4 == 0 ? random.bits() : draws >> 16U;
    const auto fine =
        static_cast<int64_t>(std::min(std::max(numbers[i] * scale * 0x1p16, -kOffset), kOffset) + kOffset);
    const int64_t steps =
        (fine + static_cast<int64_t>(draws & 0xFFFFU) - static_cast<int64_t>(kOffset)) >> 16;
    out[i] = std::clamp(steps, -top, top);
    squares += out[i] * out[i];
  }
  return squares;
}

// Rounding may lengthen a vector, so it is tried again until it does not by much. Each try succeeds with a
// chance above 39% (Kairouz, Liu and Steinke, 2021, section 4).
void round_to_steps(const std::vector<float>& numbers, double share, const UploadTerms& terms, RandomKey key,
                    std::span<int64_t> out) {
  const double norm = std::hypot(terms.clip_norm, score_norm(terms.scores));
  const double limit = terms.clip_norm > 0 ? rounded_norm(norm / terms.step, numbers.size()) : INFINITY;
  Random random(key);
  while (std::sqrt(static_cast<double>(round_stochastically(
             numbers, share / terms.step, max_steps(terms.compression), random, out))) > limit)
    continue;
}

// From the sums of an integer buffer's two halves and of the weights.
std::optional<int64_t> mean_counter(int64_t high, int64_t low, int64_t weight) {
  const auto is_sum = [&](int64_t half) {
    return half <= weight * kCounterHalf && half >= -weight * kCounterHalf;
  };
  if (!is_sum(high) || !is_sum(low)) return std::nullopt;
  const int64_t rest = high % weight * kCounterHalf + low;
  return high / weight * kCounterHalf + std::llround(static_cast<double>(rest) / static_cast<double>(weight));
}

void fill_wide(Update& update, const UploadTerms& terms, int64_t weight, std::span<int64_t> wide) {
  const size_t values = update.values.size();
  const std::span<int64_t> counts = wide.last(kRingCounts);
  counts[0] = weight;
  counts[1] = update.has_loss ? std::min({update.examples, terms.weight_cap, kFullWeight}) : 0;
  if (terms.masks_digits) {
    add_digits(update.values, static_cast<double>(weight), kValueGrid.unit,
               [&](int position) { return words_at(wide, values, position).first(values); });
    constexpr double kLargestLoss = std::numeric_limits<float>::max();
    const auto loss = static_cast<float>(std::clamp(update.loss, -kLargestLoss, kLargestLoss));
    add_digits({&loss, 1}, static_cast<double>(counts[1]), kValueGrid.unit,
               [&](int position) { return words_at(wide, values, position).last(1); });
  } else {
    add_scaled(wide.first(values), update.values, kValueGrid, static_cast<double>(weight));
    constexpr double kLargestLoss = 0x1p16;
    counts[2] =
        counts[1] * std::llround(std::clamp(update.loss, -kLargestLoss, kLargestLoss) / kRingLossUnit);
  }
  if (!terms.masks_counters) return;
  size_t at = value_words(terms, values);
  for (const int64_t counter : std::exchange(update.counters, {})) {
    wide[at++] = counter / kCounterHalf * weight;
    wide[at++] = counter % kCounterHalf * weight;
  }
}

float largest_size(std::span<const float> numbers) {
  float largest = 0;
  for (const float number : numbers) largest = std::max(largest, std::fabs(number));
  return largest;
}

}  // namespace

FixedPoint ring_grid(const UploadTerms& terms) {
  if (terms.range == 0) return kDifferenceGrid;
  return {terms.range * kDifferenceGrid.unit / kDifferenceGrid.limit, static_cast<float>(terms.range)};
}

std::pair<int64_t, int64_t> ring_sizes(const UploadTerms& terms, const UpdateLayout& layout) {
  return {layout.differences + (terms.first_clip_norm > 0 ? 1 : 0) + score_length(terms.scores),
          terms.is_private ? 0
                           : value_words(terms, layout.values) +
                                 (terms.masks_counters ? 2 * layout.counters : 0) + kRingCounts};
}

int64_t max_steps(Compression compression) {
  return compression == Compression::kInt4 ? 7 : compression == Compression::kInt8 ? 127 : 32'767;
}

double rounded_norm(double norm, size_t count) {
  const auto size = static_cast<double>(count);
  return std::sqrt(norm * norm + size / 4 + norm + std::sqrt(size) / 2);
}

double sensitivity_of(const UploadTerms& terms, size_t count) {
  const double score = score_norm(terms.scores);
  if (terms.step > 0) return rounded_norm(std::hypot(terms.clip_norm, score) / terms.step, count);
  const double clipped =
      terms.first_clip_norm > 0 ? terms.first_clip_norm * std::hypot(1, kVoteShare) : terms.clip_norm;
  const double norm = std::hypot(clipped, score) * (1 + 1e-6);
  return (norm / kDifferenceGrid.unit + std::sqrt(static_cast<double>(count)) / 2) * kFullWeight;
}

std::optional<UpdateFault> find_range_fault(const Update& update, const UploadTerms& terms,
                                            const UpdateLayout& layout) {
  if (terms.is_private) return std::nullopt;  // it is clipped to within the range
  const auto fault = [](const UpdatePart& part, const auto&... problem) {
    return UpdateFault{FaultKind::kOutOfRange, text(quote(part.name), problem...)};
  };
  const FixedPoint grid = ring_grid(terms);
  const auto unit = static_cast<float>(grid.unit);
  // Tiny changes of ordinary parameters only mean that training has settled. Those of tiny ones would be
  // lost.
  const bool is_tiny = terms.step == 0 && all_below(update.differences, 0x1p10F * unit);
  for (const UpdatePart& part : layout.parts) {
    if (part.kind == PartKind::kValue && !terms.masks_digits &&
        !all_below(std::span(update.values).subspan(part.offset, part.size), kValueGrid.limit))
      return fault(part, " reached ", kValueGrid.limit,
                   ", the limit of a masked job that release 0.1.0 began");
    if (part.kind != PartKind::kDifference) continue;
    const std::span<const float> changes = std::span(update.differences).subspan(part.offset, part.size);
    if (!all_below(changes, grid.limit)) {
      return fault(part, " changed by ", largest_size(changes), ", but masked changes must be below ",
                   grid.limit, "; raise ", terms.step > 0 ? "compression.range" : "masking.range");
    }
    if (is_tiny && 2 * count_finer(changes, 0x1p-12F * unit) > std::ssize(changes)) {
      return fault(part, " changed by at most ", largest_size(changes),
                   ", but masked changes are rounded to ", unit, "; lower masking.range, which is ",
                   grid.limit);
    }
  }
  return std::nullopt;
}

void to_ring(Update& update, const UploadTerms& terms, RandomKey key) {
  add_vote(update, terms);
  add_score(update, terms.scores);
  const int64_t examples = std::min(update.examples, terms.weight_cap);
  const int64_t weight =
      integer_weight(static_cast<double>(examples) / static_cast<double>(terms.weight_cap));
  update.ring.assign(static_cast<size_t>(terms.masking.narrow + terms.masking.wide), 0);
  const std::span<int64_t> narrow = std::span(update.ring).first(update.differences.size());
  if (terms.step > 0) {
    round_to_steps(update.differences, static_cast<double>(weight) / kFullWeight, terms, key, narrow);
  } else {
    add_scaled(narrow, update.differences, ring_grid(terms), static_cast<double>(weight));
  }
  if (!terms.is_private) fill_wide(update, terms, weight, std::span(update.ring).subspan(narrow.size()));
  update.differences.clear();
  update.values.clear();
  update.examples = 1;
  update.has_loss = update.is_clipped = false;
}

std::optional<WideTotals> wide_totals_of(std::span<const int64_t> ring, int64_t updates,
                                         const UploadTerms& terms, const UpdateLayout& layout) {
  const std::span<const int64_t> wide = ring.last(static_cast<size_t>(terms.masking.wide));
  const std::span<const int64_t> counts = wide.last(kRingCounts);
  WideTotals totals{.values = std::vector<double>(layout.values),
                    .weight = counts[0],
                    .examples = std::max<int64_t>(0, counts[1])};
  if (totals.weight < updates || totals.weight > updates * kFullWeight) return std::nullopt;
  if (terms.masks_digits) {
    for (int position = kLowestPosition; position <= kInfinitePosition; ++position) {
      const std::span<const int64_t> words = words_at(wide, layout.values, position);
      add_digit_sums(totals.values, words.first(layout.values), kValueGrid.unit, position);
      add_digit_sums({&totals.loss, 1}, words.last(1), kValueGrid.unit, position);
    }
    if (!std::isfinite(totals.loss)) return std::nullopt;
  } else {
    add_digit_sums(totals.values, wide.first(layout.values), kValueGrid.unit, 0);
    totals.loss = static_cast<double>(counts[2]) * kRingLossUnit;
    // A variance below half a unit has rounded to 0, which it never is.
    for (const UpdatePart& part : layout.parts) {
      if (part.kind == PartKind::kValue && is_variance(part))
        std::ranges::replace(std::span(totals.values).subspan(part.offset, part.size), 0.0,
                             kValueGrid.unit / 4 * static_cast<double>(totals.weight));
    }
  }
  for (size_t i = 0; terms.masks_counters && i < layout.counters; ++i) {
    const std::span<const int64_t> halves = wide.subspan(value_words(terms, layout.values) + 2 * i);
    const std::optional<int64_t> counter = mean_counter(halves[0], halves[1], totals.weight);
    if (!counter) return std::nullopt;
    totals.counters.push_back(*counter);
  }
  return totals;
}

}  // namespace redpoll
