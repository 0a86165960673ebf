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

}  // namespace
}  // namespace redpoll
