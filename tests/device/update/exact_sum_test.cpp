// Sums of random updates, against exact arithmetic.
#include <algorithm>
#include <cmath>
#include <map>

#include "base/random.h"
#include "device/update/accumulator.h"
#include "device/update/compression.h"
#include "device/update/ring.h"
#include "device/update/upload.h"
#include "support/expect.h"

namespace redpoll {
namespace {

constexpr size_t kTensorSize = 37;
constexpr size_t kParameterTensors = 4;

UpdateLayout tensors_and_a_buffer() {
  UpdateLayout layout{.parts = {{"buffer", PartKind::kValue, 0, 0, kTensorSize}}, .values = kTensorSize};
  for (size_t i = 0; i < kParameterTensors; ++i, layout.differences += kTensorSize)
    layout.parts.push_back({text("w", i), PartKind::kDifference, i + 1, layout.differences, kTensorSize});
  return layout;
}

// A sum of weighted floats, as an integer for each power of two.
class ExactSum {
 public:
  void add(float number, int64_t weight) {
    int power = 0;
    const auto mantissa = static_cast<int64_t>(std::ldexp(std::frexp(number, &power), 24));
    by_power_[power - 24] += mantissa * weight;
    size_ += std::fabs(static_cast<double>(number) * static_cast<double>(weight));
  }
  /// Of `total`, as a share of the sum of the addends' sizes.
  double error_of(double total) const {
    long double error = total;
    for (const auto& [power, sum] : by_power_) error -= std::ldexp(static_cast<long double>(sum), power);
    return error == 0 ? 0 : static_cast<double>(std::fabs(error)) / size_;
  }

 private:
  std::map<int, int64_t> by_power_;
  double size_ = 0;
};

// Each tensor has numbers from 2^low to 2^high.
struct Spread {
  int low;
  int high;

  float draw(Random& random) const {
    const int power = low + static_cast<int>(random.below(static_cast<uint64_t>(high - low + 1)));
    return static_cast<float>(std::ldexp(2 * random.uniform() - 1, power));
  }
};

// Huge, tiny, both at once, and tiny ones beside ordinary ones.
Update extreme_update(Random& random) {
  Update update{.examples = 1};
  for (const Spread spread : {Spread{12, 127}, Spread{-149, -30}, Spread{-149, 127}, Spread{-60, 0}}) {
    for (size_t i = 0; i < kTensorSize; ++i) update.differences.push_back(spread.draw(random));
  }
  for (size_t i = 0; i < kTensorSize; ++i) {
    const int power = -140 + 7 * static_cast<int>(i);
    update.values.push_back(Spread{power - 9, power + 9}.draw(random));
  }
  return update;
}

TEST(ExactSums, HoldUpdatesOfAnySizeInAnyOrderAndGrouping) {
  const UpdateLayout layout = tensors_and_a_buffer();
  for (uint64_t seed = 0; seed < 40; ++seed) {
    SCOPED_TRACE(seed);
    Random random{RandomKey(seed)};
    std::vector<std::pair<Update, int64_t>> updates;
    std::vector<ExactSum> differences(layout.differences);
    std::vector<ExactSum> values(layout.values);
    UpdateSum sum = empty_sum(layout);
    for (uint64_t count = 1 + seed % 12; count > 0; --count) {
      const auto& [update, weight] = updates.emplace_back(
          extreme_update(random), 1 + static_cast<int64_t>(random.below(seed % 2 == 0 ? 100 : kMaxExamples)));
      ASSERT_FALSE(find_fault(update, layout));
      accumulate(sum, update, layout, static_cast<double>(weight));
      for (size_t i = 0; i < layout.differences; ++i) differences[i].add(update.differences[i], weight);
      for (size_t i = 0; i < layout.values; ++i) values[i].add(update.values[i], weight);
    }
    const UpdateTotals totals = totals_of(sum);
    for (size_t i = 0; i < layout.differences; ++i)
      ASSERT_LT(differences[i].error_of(totals.differences[i]), 0x1p-48) << i;
    for (size_t i = 0; i < layout.values; ++i) ASSERT_LT(values[i].error_of(totals.values[i]), 0x1p-48) << i;

    random.shuffle(std::span(updates));
    std::vector<UpdateSum> parts(3, empty_sum(layout));
    for (const auto& [update, weight] : updates)
      accumulate(parts[random.below(3)], update, layout, static_cast<double>(weight));
    merge(parts[0], parts[1]);
    // The last travels as it does to a store or another rank.
    const std::vector<int64_t> packed = pack_further_digits(parts[2]);
    parts[2].further_digits.clear();
    merge(parts[0], parts[2]);
    ASSERT_TRUE(add_further_digits(parts[0], packed));
    ASSERT_EQ(parts[0], sum);
  }
}

TEST(ExactSums, AreAsAccurateAsFloat32AtEachSizeOfParametersAndOfTheirChanges) {
  const UpdateLayout layout = tensors_and_a_buffer();
  Random random{RandomKey(1)};
  for (int size = -100; size <= 100; ++size) {
    for (const int step : {size, size - 5, size - 15}) {
      Update update{.values = std::vector<float>(layout.values)};
      while (update.differences.size() < layout.differences) {
        const float before = Spread{size, size}.draw(random);
        const float after = before + Spread{step, step}.draw(random);
        update.differences.push_back(after - before);
      }
      UpdateSum sum = empty_sum(layout);
      accumulate(sum, update, layout, 1);
      const UpdateTotals totals = totals_of(sum);
      // Between 2^-9 and 2^-3, the 64-bit sum's unit stands in for the parameters' last bit.
      const double allowed = size >= -9 && size <= 0 ? 0x1p-27 : std::ldexp(1, size - 24);
      for (size_t i = 0; i < layout.differences; ++i)
        ASSERT_NEAR(totals.differences[i], update.differences[i], allowed) << size << " " << step;
    }
  }
}

TEST(ExactSums, AreNotUsedForOrdinaryChanges) {
  const UpdateLayout layout = tensors_and_a_buffer();
  Random random{RandomKey(2)};
  UpdateSum sum = empty_sum(layout);
  std::vector<int64_t> expected(layout.differences);
  for (int64_t weight = 1; weight <= kFullWeight; weight += 500) {
    Update update{.values = std::vector<float>(layout.values)};
    for (int64_t& units : expected) {
      const float before = Spread{-4, -4}.draw(random);
      const float after = before + Spread{-12, -6}.draw(random);
      units += std::llrint(std::ldexp(double{update.differences.emplace_back(after - before)}, 26)) * weight;
    }
    accumulate(sum, update, layout, static_cast<double>(weight));
  }
  EXPECT_EQ(sum.differences, expected);
  EXPECT_TRUE(sum.further_digits.empty());
}

TEST(ExactSums, AreNeverUsedWhereNoiseMustCoverTheSum) {
  const UpdateLayout layout{.parts = {{.name = "w", .size = 1}}, .differences = 1};
  UpdateSum sum = empty_sum(layout);
  accumulate(sum, {.differences = {1e-20F}}, layout, 1, Rounding::kAlways);
  EXPECT_EQ(totals_of(sum).differences.at(0), 0);
}

TEST(ExactSums, RefuseDigitsThatLieOutsideTheModel) {
  UpdateSum sum = empty_sum(tensors_and_a_buffer());
  const int64_t last = std::ssize(sum.differences) - 1;
  EXPECT_TRUE(add_further_digits(sum, std::vector<int64_t>{last, 1, 1, 7}));
  for (const std::vector<int64_t>& packed : std::vector<std::vector<int64_t>>{{last, 2, 2, 7, 7},
                                                                              {-1, 1, 1, 7},
                                                                              {0, 1, 2, 7},
                                                                              {0, 1, -1},
                                                                              {last, 1, 0},
                                                                              {0, 1},
                                                                              {1000, 1, 1, 7}})
    EXPECT_FALSE(add_further_digits(sum, packed));
}

TEST(ExactSums, CarryBuffersAndTheLossThroughARing) {
  const UpdateLayout layout = tensors_and_a_buffer();
  UploadTerms terms{.masking = {.threshold = 2}, .masks_digits = true};
  std::tie(terms.masking.narrow, terms.masking.wide) = ring_sizes(terms, layout);
  const UpdateLayout summed{.differences = static_cast<size_t>(terms.masking.narrow + terms.masking.wide)};
  Random random{RandomKey(3)};
  UpdateSum rings = empty_sum(summed);
  std::vector<ExactSum> values(layout.values);
  for (int device = 0; device < 10; ++device) {
    Update update{std::vector<float>(layout.differences), extreme_update(random).values, {}, 1, 0x1p40};
    if (device == 4) update.values[0] = -INFINITY;
    for (size_t i = 1; i < layout.values; ++i) values[i].add(update.values[i], kFullWeight);
    to_ring(update, terms, RandomKey());
    accumulate(rings, update, summed, kFullWeight);
  }
  const WideTotals totals = wide_totals_of(rings.differences, 10, terms, layout).value();
  EXPECT_EQ(totals.values[0], -INFINITY);
  for (size_t i = 1; i < layout.values; ++i) EXPECT_LT(values[i].error_of(totals.values[i]), 0x1p-48) << i;
  EXPECT_EQ(totals.loss / static_cast<double>(totals.examples), 0x1p40);
}

}  // namespace
}  // namespace redpoll
