#include <algorithm>
#include <cmath>

#include "base/random.h"
#include "support/expect.h"
#include "update/accumulator.h"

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
  accumulate(sum, constant_update(1, 1000, 7), 3);
  accumulate(sum, constant_update(-1, 2000, 4), 1);
  EXPECT_EQ(weights_of(model, layout).size(), 3);
  Model advanced = model;
  set_weights(advanced, layout, apply_sum(weights_of(model, layout), sum, layout, 0.5));
  const NamedTensors next = state_dict(advanced);
  EXPECT_EQ(find_tensor(next, "weight")->as<float>()[kSize - 1], 0.25F);
  EXPECT_EQ(find_tensor(next, "variance")->as<float>()[0], 1250);
  EXPECT_EQ(find_tensor(next, "batches")->as<int64_t>()[0], 7);
  EXPECT_EQ(find_tensor(next, "frozen")->as<float>()[0], 5);
  EXPECT_EQ(find_tensor(next, "mask")->as<float>()[0], -INFINITY);
}

TEST_F(Sum, MatchesPlainIntegersInAnyOrderAndGrouping) {
  Random random{RandomKey(1)};
  std::vector<int64_t> expected(kSize);
  std::vector<std::pair<Update, int64_t>> updates;
  for (int i = 0; i < 40; ++i) {
    auto& [update, weight] = updates.emplace_back(constant_update(0, 1, i), 1 + random.below(kMaxWeight));
    for (size_t j = 0; j < kSize; ++j) {
      update.differences[j] = static_cast<float>(std::ldexp(random.uniform() - 0.5, 8 - static_cast<int>(j)));
      expected[j] += std::llrint(std::ldexp(static_cast<double>(update.differences[j]), 26)) * weight;
    }
    accumulate(sum, update, weight);
  }
  EXPECT_EQ(sum.differences, expected);

  random.shuffle(std::span(updates));
  std::vector<UpdateSum> parts(2, empty_sum(layout));
  for (const auto& [update, weight] : updates) accumulate(parts[random.below(2)], update, weight);
  merge(parts[0], parts[1]);
  EXPECT_EQ(parts[0], sum);
}

TEST_F(Sum, HoldsAFullRoundOfTheLargestUpdates) {
  const float largest = std::nextafter(kDifferenceGrid.limit, 0.0F);
  const float largest_value = std::nextafter(kValueGrid.limit, 0.0F);
  const Update update = constant_update(-largest, largest_value);
  ASSERT_FALSE(find_fault(update, layout));
  for (int64_t i = 0; i < kMaxUpdates; ++i) accumulate(sum, update, kMaxWeight);
  const NamedTensors next = apply_sum(weights_of(model, layout), sum, layout, 1);
  EXPECT_EQ(find_tensor(next, "weight")->as<float>()[0], -largest);
  EXPECT_EQ(find_tensor(next, "variance")->as<float>()[0], largest_value);
}

TEST_F(Sum, FindsOneBadNumberAnywhere) {
  for (const float bad : {NAN, INFINITY, -INFINITY, 128.0F, -128.0F}) {
    for (size_t at = 0; at < kSize; ++at) {
      Update update = constant_update(1);
      update.differences[at] = bad;
      const std::optional<UpdateFault> fault = find_fault(update, layout);
      ASSERT_TRUE(fault) << bad << " at " << at;
      EXPECT_EQ(fault->kind, std::isfinite(bad) ? FaultKind::kOutOfRange : FaultKind::kNotFinite);
      EXPECT_TRUE(fault->detail.starts_with("'weight'"));
    }
  }
  EXPECT_EQ(find_fault(constant_update(0, 0x1p17F), layout).value().kind, FaultKind::kOutOfRange);
  Update counting = constant_update(0);
  counting.counters.at(0) = std::numeric_limits<int64_t>::max();
  EXPECT_EQ(find_fault(counting, layout).value().kind, FaultKind::kOutOfRange);
  EXPECT_EQ(find_fault(Update{.examples = 1}, layout).value().kind, FaultKind::kMisshapen);
}

TEST(IntegerWeight, IsRoundedOnceAndStaysInRange) {
  EXPECT_EQ(integer_weight(60.0 / kMaxWeight), 60);
  EXPECT_EQ(integer_weight(1e-9), 1);
  EXPECT_EQ(integer_weight(3), kMaxWeight);
}

}  // namespace
}  // namespace redpoll
