#include "host/simulator/devices/own_tensors.h"

#include <filesystem>
#include <fstream>

#include "base/random.h"
#include "base/scratch_folder.h"
#include "device/data/samples.h"
#include "host/simulator/ranks/ranks.h"

namespace redpoll {
namespace {

// Not in the order of their names or types, which must be kept.
NamedTensors own_sample(int64_t size, int64_t mark) {
  return {{"z", Tensor::of<float>({size}, std::vector<float>(size, static_cast<float>(mark)))},
          {"a", Tensor::of<int64_t>({}, {mark})}};
}

OwnTensors::Index saved_index(OwnTensors& own) {
  OwnTensors::Index saved;
  const Status status = own.save([&](const OwnTensors::Index& index) {
    saved = index;
    return Status();
  });
  RP_CHECK(status.ok());
  return saved;
}

// At each step, a copy of the file is what a kill would leave.
TEST(OwnTensors, OfChangingSizesReuseTheirSpaceAndNeverOverwriteACheckpoints) {
  constexpr int64_t kDevices = 12;
  constexpr int64_t kLargest = 500;
  const ScratchFolder folder;
  const ScratchFolder copy;
  OwnTensors own(3000, folder / "");
  std::map<int64_t, NamedTensors> now{{0, own_sample(1, 0)}};
  own.keep({{0, must(own.hold(now[0]))}});
  OwnTensors::Index index = saved_index(own);
  std::map<int64_t, NamedTensors> saved = now;
  Random random(RandomKey(1));
  Ranks alone;
  for (int64_t step = 1; step < 600; ++step) {
    const auto device = static_cast<int64_t>(random.uniform() * kDevices);
    const NamedTensors next = own_sample(static_cast<int64_t>(random.uniform() * kLargest), step);
    OwnTensors::Held held = must(own.hold(next));
    if (step % 7 > 0) {  // or else its round fails
      own.keep({{device, std::move(held)}});
      now[device] = next;
    }
    for (const auto& [one, tensors] : now) ASSERT_EQ(*must(own.of(one)), tensors);

    std::filesystem::copy_file(folder / "device-state-1.bin", copy / "device-state-1.bin",
                               std::filesystem::copy_options::overwrite_existing);
    OwnTensors resumed(0, copy / "");
    ASSERT_TRUE(resumed.restore(index, alone).ok());
    for (const auto& [one, tensors] : saved) ASSERT_EQ(*must(resumed.of(one)), tensors);
    ASSERT_LT(std::filesystem::file_size(folder / "device-state-1.bin"),
              2 * kDevices * kLargest * sizeof(float));
    if (step % 40 == 0) std::tie(index, saved) = std::pair(saved_index(own), now);
  }
}

TEST(OwnTensors, AreWrittenForACheckpointOnlyIfTheyHaveChanged) {
  const ScratchFolder folder;
  OwnTensors own(1'000'000, folder / "");
  for (int64_t device = 0; device < 3; ++device) own.keep({{device, must(own.hold(own_sample(9, device)))}});
  const OwnTensors::Index first = saved_index(own);
  own.keep({{1, must(own.hold(own_sample(9, 7)))}});
  const OwnTensors::Index second = saved_index(own);
  for (size_t i = 0; i < 3; ++i) EXPECT_EQ(first.places[i].offset == second.places[i].offset, i != 1);
}

TEST(OwnTensors, ThatAreFoundDamagedGetNoCheckpoint) {
  const ScratchFolder folder;
  OwnTensors own(0, folder / "");
  own.keep({{0, must(own.hold(own_sample(100, 1)))}});
  std::fstream(folder / "device-state.partial").seekp(300) << "x";
  ASSERT_FALSE(own.of(0).ok());
  const Status saved = own.save([](const OwnTensors::Index&) { return Status(); });
  ASSERT_FALSE(saved.ok());
  EXPECT_TRUE(saved.error().message.ends_with("the devices' state is damaged"));
}

}  // namespace
}  // namespace redpoll
