#include "device/update/upload.h"

#include <cmath>

#include "device/update/clipping.h"
#include "device/update/compression.h"
#include "support/expect.h"

namespace redpoll {
namespace {

std::vector<float> normal_numbers(size_t count, uint64_t seed = 0) {
  Random random{RandomKey(seed)};
  std::vector<float> numbers(count);
  for (float& number : numbers) number = static_cast<float>(0.01 * random.normal());
  return numbers;
}

UpdateLayout layout_of(size_t count) { return {{{"weight", PartKind::kDifference, 0, 0, count}}, count}; }

TEST(Clipping, NeverLeavesMoreThanTheNorm) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Update update{normal_numbers(1 + seed, seed)};
    const double limit = norm_of(update.differences) / 3;
    clip(update, limit);
    EXPECT_LE(norm_of(update.differences), limit);
    EXPECT_GT(norm_of(update.differences), 0.9999 * limit);
  }
}

TEST(Compression, RoundsWithoutBias) {
  constexpr int kTries = 2000;
  const std::vector<float> numbers = normal_numbers(301);
  for (const auto& [kind, step] :
       {std::pair{Compression::kFloat16, 2e-5}, {Compression::kInt8, 4e-4}, {Compression::kInt4, 6e-3}}) {
    std::vector<double> means(numbers.size());
    std::vector<float> back(numbers.size());
    for (uint64_t attempt = 0; attempt < kTries; ++attempt) {
      must(unpack(pack(numbers, kind, 0, RandomKey(attempt)), kind, 0, back));
      for (size_t i = 0; i < back.size(); ++i) means[i] += static_cast<double>(back[i]) / kTries;
    }
    for (size_t i = 0; i < back.size(); ++i) EXPECT_NEAR(means[i], numbers[i], step / 16);
  }
}

TEST(Compression, RefusesAnyChangedByteAndAnyOtherLength) {
  std::vector<float> numbers = normal_numbers(70);
  for (const Compression kind :
       {Compression::kFloat16, Compression::kInt8, Compression::kInt4, Compression::kTopK}) {
    const Bytes packed = pack(numbers, kind, 0.1, RandomKey());
    EXPECT_EQ(packed.size(), packed_size(kind, numbers.size(), 0.1));
    std::vector<float> back(numbers.size());
    for (size_t i = 0; i < packed.size(); ++i) {
      Bytes damaged = packed;
      damaged[i] ^= std::byte{0x10};
      EXPECT_FALSE(unpack(damaged, kind, 0.1, back).ok());
      EXPECT_FALSE(unpack(ByteView(packed).first(i), kind, 0.1, back).ok());
    }
  }
}

TEST(Upload, TopKSendsLaterWhatItHeldBack) {
  const std::vector<float> first = normal_numbers(100);
  std::vector<double> sent(first.size());
  NamedTensors own;
  // Ten rounds send each number once, in four bits. The later ones send what that left out.
  for (uint64_t round = 0; round < 40; ++round) {
    Update update{round == 0 ? first : std::vector<float>(first.size()), {}, {}, 1};
    ASSERT_FALSE(prepare_update(update, {.compression = Compression::kTopK, .keep = 0.1}, layout_of(100),
                                RandomKey(round), own)
                     .fault);
    EXPECT_GE(std::ranges::count(update.differences, 0.0F), 90);
    for (size_t i = 0; i < sent.size(); ++i) sent[i] += update.differences[i];
  }
  for (size_t i = 0; i < sent.size(); ++i) EXPECT_NEAR(sent[i], first[i], 1e-5);
}

TEST(Upload, UnderPrivacyTellsNothingButTheClippedChange) {
  Update update{{1, NAN}, {}, {}, 57, 0.3};
  NamedTensors own;
  ASSERT_FALSE(
      prepare_update(update, {.clip_norm = 1, .is_private = true}, layout_of(2), RandomKey(), own).fault);
  EXPECT_EQ(update.differences, std::vector<float>(2));
  EXPECT_EQ(update.examples, 1);
  EXPECT_FALSE(update.has_loss);
}

}  // namespace
}  // namespace redpoll
