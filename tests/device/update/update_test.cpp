#include <algorithm>
#include <cmath>

#include "device/update/accumulator.h"
#include "support/expect.h"

namespace redpoll {
namespace {

constexpr int64_t kSize = 37;  // no multiple of a vector's length

// A trained and a frozen parameter, two buffers that training writes, and one that it does not.
Model model_with_buffers() {
  Model model;
  model.state = {{"frozen", StateKind::kParameter, false, {}, Tensor::of<float>({1}, {5})},
                 {"constant", StateKind::kConstant, false, {}, Tensor::of<float>({1}, {6})},
                 {"weight", StateKind::kParameter, true, {"tied"}, Tensor(DType::kFloat32, {kSize})},
                 {"variance", StateKind::kBuffer, false, {}, Tensor::of<float>({1}, {1})},
                 {"batches", StateKind::kBuffer, false, {}, Tensor::of<int64_t>({}, {0})},
                 {"mask", StateKind::kBuffer, false, {}, Tensor::of<float>({1}, {-INFINITY})}};
  return model;
}

Update constant_update(float difference, float variance = 1, int64_t batches = 0) {
  return {std::vector<float>(kSize, difference), {variance}, {batches}, 1};
}

class Sum : public testing::Test {
 protected:
  const Model model = model_with_buffers();
  const UpdateLayout layout = update_layout(model, std::vector<size_t>{3, 4});
  UpdateSum sum = empty_sum(layout);
};

TEST_F(Sum, AveragesEachKindInItsOwnWayAndLeavesTheRest) {
  EXPECT_EQ(layout.bytes(), kSize * 4 + 4 + 8);
  accumulate(sum, constant_update(1, 1000, 7), layout, 3);
  accumulate(sum, constant_update(-1, 2000, 4), layout, 1);
  EXPECT_EQ(weights_of(model, layout).size(), 3);
  Model advanced = model;
  set_weights(advanced, layout, apply_totals(weights_of(model, layout), totals_of(sum), layout, 0.5));
  const NamedTensors next = state_dict(advanced);
  EXPECT_EQ(find_tensor(next, "weight")->as<float>()[kSize - 1], 0.25F);
  EXPECT_EQ(find_tensor(next, "variance")->as<float>()[0], 1250);
  EXPECT_EQ(find_tensor(next, "batches")->as<int64_t>()[0], 7);
  EXPECT_EQ(find_tensor(next, "frozen")->as<float>()[0], 5);
  EXPECT_EQ(find_tensor(next, "mask")->as<float>()[0], -INFINITY);
}

TEST_F(Sum, HoldsAFullRoundOfTheLargestUpdates) {
  constexpr float kLargest = std::numeric_limits<float>::max();
  for (const auto& [largest, weight] : {std::pair(std::nextafter(kDifferenceGrid.limit, 0.0F), kFullWeight),
                                        std::pair(0x1p20F, int64_t{1}), std::pair(kLargest, kMaxExamples)}) {
    const Update update = constant_update(-largest, largest);
    ASSERT_FALSE(find_fault(update, layout));
    clear(sum);
    accumulate(sum, update, layout, static_cast<double>(weight));
    while (sum.updates < kMaxUpdates) merge(sum, UpdateSum(sum));
    const NamedTensors next = apply_totals(weights_of(model, layout), totals_of(sum), layout, 1);
    EXPECT_EQ(find_tensor(next, "weight")->as<float>()[0], -largest);
    EXPECT_EQ(find_tensor(next, "variance")->as<float>()[0], largest);
  }
}

TEST_F(Sum, KeepsOnlyAnInfinityThatABufferHad) {
  const NamedTensors start = {{"variance", Tensor::of<float>({1}, {INFINITY})}};
  EXPECT_FALSE(find_fault(constant_update(0, INFINITY), layout, start));
  for (const float bad : {-INFINITY, NAN})
    EXPECT_EQ(find_fault(constant_update(0, bad), layout, start).value().kind, FaultKind::kNotFinite);
  EXPECT_TRUE(find_fault(constant_update(0, INFINITY), layout, weights_of(model, layout)));

  accumulate(sum, constant_update(0, 5), layout, 100);
  accumulate(sum, constant_update(0, INFINITY), layout, 1);
  EXPECT_EQ(totals_of(sum).values.at(0), INFINITY);
}

TEST_F(Sum, FindsOneBadNumberAnywhere) {
  for (const float bad : {NAN, INFINITY, -INFINITY}) {
    for (size_t at = 0; at < kSize; ++at) {
      Update update = constant_update(1);
      update.differences[at] = bad;
      const std::optional<UpdateFault> fault = find_fault(update, layout);
      ASSERT_TRUE(fault) << bad << " at " << at;
      EXPECT_EQ(fault->kind, FaultKind::kNotFinite);
      EXPECT_TRUE(fault->detail.starts_with("'weight'"));
    }
  }
  Update counting = constant_update(0);
  counting.counters.at(0) = std::numeric_limits<int64_t>::max();
  EXPECT_EQ(find_fault(counting, layout).value().kind, FaultKind::kOutOfRange);
  EXPECT_EQ(find_fault(Update{.examples = 1}, layout).value().kind, FaultKind::kMisshapen);
}

TEST(IntegerWeight, IsRoundedOnceAndStaysInRange) {
  EXPECT_EQ(integer_weight(60.0 / kFullWeight), 60);
  EXPECT_EQ(integer_weight(1e-9), 1);
  EXPECT_EQ(integer_weight(3), kFullWeight);
}

}  // namespace
}  // namespace redpoll
