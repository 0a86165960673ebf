#include "device/algorithms/prepare_update.h"

#include <algorithm>
#include <cmath>

#include "support/expect.h"

namespace redpoll {
namespace {

PreparedUpdate prepare(Update& update, const UploadTerms& terms, NamedTensors& own, uint64_t seed = 0) {
  const size_t count = update.differences.size();
  const UpdateLayout layout{.parts = {{.name = "weight", .size = count}}, .differences = count};
  return prepare_update(update, algorithm_for({}, terms), terms, layout, RandomKey(seed), own);
}

TEST(PrepareUpdate, TopKSendsLaterWhatItHeldBack) {
  Random random{RandomKey()};
  std::vector<float> first(100);
  for (float& number : first) number = static_cast<float>(0.01 * random.normal());
  std::vector<double> sent(first.size());
  NamedTensors own;
  // Ten rounds send each number once, in four bits. The later ones send what that left out.
  for (uint64_t round = 0; round < 40; ++round) {
    Update update{.differences = round == 0 ? first : std::vector<float>(first.size()), .examples = 1};
    ASSERT_FALSE(prepare(update, {.compression = Compression::kTopK, .keep = 0.1}, own, round).fault);
    EXPECT_GE(std::ranges::count(update.differences, 0.0F), 90);
    for (size_t i = 0; i < sent.size(); ++i) sent[i] += update.differences[i];
  }
  for (size_t i = 0; i < sent.size(); ++i) EXPECT_NEAR(sent[i], first[i], 1e-5);
}

TEST(PrepareUpdate, UnderPrivacyTellsNothingButTheClippedChange) {
  Update update{.differences = {1, NAN}, .examples = 57, .loss = 0.3};
  NamedTensors own;
  ASSERT_FALSE(prepare(update, {.clip_norm = 1, .is_private = true}, own).fault);
  EXPECT_EQ(update.differences, std::vector<float>(2));
  EXPECT_EQ(update.examples, 1);
  EXPECT_FALSE(update.has_loss);
}

TEST(PrepareUpdate, SendsWholeWhatCompressionCannotHold) {
  for (const auto& [kind, size] :
       {std::pair(Compression::kFloat16, 1e5F), std::pair(Compression::kFloat16, 1e-9F),
        std::pair(Compression::kInt8, 3.4e38F), std::pair(Compression::kTopK, 3.4e38F)}) {
    Update update{.differences = {size, -size / 3}, .examples = 1};
    NamedTensors own;
    const PreparedUpdate prepared = prepare(update, {.compression = kind, .keep = 0.5}, own);
    EXPECT_TRUE(!prepared.fault && prepared.packed.empty());
    EXPECT_EQ(update.differences, (std::vector{size, -size / 3}));
  }
}

}  // namespace
}  // namespace redpoll
