// Runs each target without libFuzzer, on its seeds and on a few mutations of them.
#include <gtest/gtest.h>

#include <filesystem>
#include <set>

#include "base/files.h"
#include "base/random.h"
#include "fuzz/target.h"
#include "support/expect.h"

namespace redpoll::fuzz {
namespace {

constexpr uint32_t kMutationsOfEachSeed = 40;

size_t flip_a_bit(uint8_t* data, size_t size, size_t /*capacity*/) {
  static RandomKey key;
  key = key.with(size);
  if (size > 0) data[key.at(0) % size] ^= 1U;
  return size;
}

std::set<Bytes> seeds_of(const Target& target) {
  std::set<Bytes> seeds;  // in an order that does not depend on the file system
  for (const auto& entry : std::filesystem::recursive_directory_iterator(TESTS_FOLDER)) {
    if (entry.path().extension() == text(".", target.name))
      seeds.insert(must(read_file(entry.path(), uint64_t{1} << 20U)));
  }
  return seeds;
}

TEST(FuzzTargets, ReadTheirSeedsAndMutateThemIntoBothGoodAndBadFiles) {
  ASSERT_FALSE(targets().empty());
  for (const Target& target : targets()) {
    SCOPED_TRACE(target.name);
    int sound_seeds = 0;
    int sound_mutations = 0;
    int refused_mutations = 0;
    for (const Bytes& seed : seeds_of(target)) {
      if (!target.read(seed).ok()) continue;  // an earlier finding
      ++sound_seeds;
      for (uint32_t number = 0; number < kMutationsOfEachSeed; ++number) {
        Bytes file = seed;
        Mutator mutator(number, flip_a_bit);
        target.mutate(file, mutator);
        if (file != seed) ++(target.read(file).ok() ? sound_mutations : refused_mutations);
      }
    }
    EXPECT_GT(sound_seeds, 0);
    EXPECT_GT(sound_mutations, 0);
    EXPECT_GT(refused_mutations, 0);
  }
}

}  // namespace
}  // namespace redpoll::fuzz
