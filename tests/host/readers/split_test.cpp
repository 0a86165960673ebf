#include "host/readers/split.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "device/data/samples.h"

namespace redpoll {
namespace {

constexpr int64_t kExamples = 6000;
constexpr int64_t kClasses = 10;

std::shared_ptr<const Dataset> labelled() {
  std::vector<int64_t> labels(kExamples);
  for (size_t i = 0; i < labels.size(); ++i) labels[i] = static_cast<int64_t>(i) % kClasses;
  return dataset_of(Tensor(DType::kFloat32, {kExamples, 1}), Tensor::of({kExamples}, labels));
}

Split split(const SplitOptions& options, uint64_t seed = 0) {
  return must(split_dataset(*labelled(), options, RandomKey(seed)));
}

// The chance that two of a device's examples have one class, averaged over the devices.
double purity(const Split& rows_of, int64_t devices) {
  double total = 0;
  for (int64_t device = 0; device < devices; ++device) {
    std::array<double, kClasses> counts{};
    const std::vector<int64_t> rows = rows_of(device);
    for (const int64_t row : rows) ++counts[static_cast<size_t>(row % kClasses)];
    const auto size = static_cast<double>(rows.size());
    for (const double count : counts) total += count * (count - 1) / (size * (size - 1));
  }
  return total / static_cast<double>(devices);
}

TEST(Split, GivesEveryExampleToOneDeviceAndEveryDeviceSome) {
  for (const int64_t devices : {1, 7, 300, 6000}) {
    for (const std::optional<double> alpha : {std::optional<double>(), {1e-6}, {0.5}, {1e6}}) {
      const Split rows_of = split({devices, alpha});
      std::vector<int> owners(kExamples);
      for (int64_t device = 0; device < devices; ++device) {
        const std::vector<int64_t> rows = rows_of(device);
        ASSERT_GE(rows.size(), devices == kExamples ? 1 : 10);
        if (!alpha) {
          ASSERT_LE(std::ssize(rows), kExamples / devices + 1);
        }
        for (const int64_t row : rows) ++owners[static_cast<size_t>(row)];
      }
      EXPECT_EQ(std::ranges::count(owners, 1), kExamples);
    }
  }
}

TEST(Split, FollowsTheSeedAndAlpha) {
  EXPECT_EQ(split({10, 0.5}, 1)(3), split({10, 0.5}, 1)(3));
  EXPECT_NE(split({10, 0.5}, 1)(3), split({10, 0.5}, 2)(3));
  EXPECT_NEAR(purity(split({20}), 20), 0.1, 0.01);
  EXPECT_NEAR(purity(split({20, 1000.0}), 20), 0.1, 0.01);
  EXPECT_GT(purity(split({20, 0.05}), 20), 0.5);
}

TEST(Split, DrawsForAnyNumberOfDevices) {
  const std::vector<int64_t> rows = split({1'000'000'000, {}, 60})(999'999'999);
  EXPECT_EQ(std::set(rows.begin(), rows.end()).size(), 60);
  // For a Dirichlet mix, the chance is (alpha + 1) / (classes * alpha + 1).
  for (const double alpha : {0.1, 0.5, 3.0}) {
    EXPECT_NEAR(purity(split({1'000'000, alpha, 30}), 3000), (alpha + 1) / (kClasses * alpha + 1), 0.015);
  }
}

TEST(Split, GivesEachDeviceSoManyLabels) {
  for (const auto& [devices, labels] : {std::pair{10, 1}, {4, 3}, {7, 10}, {500, 2}}) {
    for (const std::optional<int64_t> drawn : {std::optional<int64_t>(), {20}}) {
      const Split rows_of = split({devices, {}, drawn, labels});
      std::set<int64_t> all;
      for (int64_t device = 0; device < devices; ++device) {
        std::set<int64_t> classes;
        for (const int64_t row : rows_of(device)) {
          classes.insert(row % kClasses);
          ASSERT_TRUE(all.insert(row).second || drawn);
        }
        ASSERT_EQ(classes.size(), labels);
      }
      EXPECT_TRUE(drawn || all.size() == kExamples);
    }
  }
}

TEST(Split, SkewsSizesAndNotClasses) {
  const Split rows_of = split({.devices = 20, .alpha = 0.5, .skew = Skew::kSizes});
  std::multiset<int64_t> sizes;
  for (int64_t device = 0; device < 20; ++device) sizes.insert(std::ssize(rows_of(device)));
  EXPECT_EQ(std::accumulate(sizes.begin(), sizes.end(), int64_t{0}), kExamples);
  EXPECT_GE(*sizes.begin(), 10);
  EXPECT_GT(*sizes.rbegin(), 20 * *sizes.begin());
  EXPECT_NEAR(purity(rows_of, 20), 0.1, 0.02);
}

TEST(Split, SaysWhyItCannotBeMade) {
  EXPECT_TRUE(
      fails_with(split_dataset(*labelled(), {6001}, RandomKey()), {"6001 devices", "examples_per_device"}));
  EXPECT_TRUE(fails_with(split_dataset(*labelled(), {2, {}, 6001}, RandomKey()), {"only 6000"}));
  EXPECT_TRUE(fails_with(split_dataset(*labelled(), {3, {}, {}, 3}, RandomKey()), {"cannot hold all 10"}));
  EXPECT_TRUE(fails_with(split_dataset(*labelled(), {3, {}, {}, 11}, RandomKey()), {"only 10 classes"}));
  EXPECT_TRUE(fails_with(split_dataset(*labelled(), {6000, {}, {}, 2}, RandomKey()), {"only 600 examples"}));
  const auto measured = dataset_of(Tensor(DType::kFloat32, {4, 1}), Tensor::of<float>({4}, {0, 1, 1.5, 2}));
  EXPECT_TRUE(fails_with(split_dataset(*measured, {2, 0.5}, RandomKey()), {"whole number"}));
}

}  // namespace
}  // namespace redpoll
