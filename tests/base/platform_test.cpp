// These also run on Windows and on 32-bit Arm.
#include <gtest/gtest.h>

#include <cerrno>
#include <thread>

#include "base/files.h"
#include "base/pieces.h"
#include "base/platform/cores.h"
#include "base/platform/files.h"
#include "base/platform/system.h"
#include "base/scratch_folder.h"
#include "base/shortest.h"

namespace redpoll::platform {
namespace {

TEST(Platform, FilesAreBinaryAndNamedInUtf8) {
  const ScratchFolder folder;
  const std::string name = "gr\xC3\xBC\xC3\x9F \xE9\xB3\xA5 \xF0\x9F\x90\xA6";
  const std::string content("a\nb\r\n\x1A\0z", 8);
  ASSERT_TRUE(write_file(folder / name, bytes_of("an older one")).ok());
  ASSERT_TRUE(write_file(folder / name, bytes_of(content)).ok());
  EXPECT_EQ(as_text(read_file(folder / name, 100).value()), content);
  EXPECT_EQ(names_in(folder / ""), std::vector{name});
  EXPECT_EQ(status_of(folder / name).size, 8);
  EXPECT_TRUE(remove_file(folder / name));
  EXPECT_EQ(read_file(folder / name, 100).error().kind, ErrorKind::kNotFound);
}

TEST(Platform, OpeningSaysWhyItFails) {
  const ScratchFolder folder;
  EXPECT_TRUE(!open_file(folder / "a", Access::kAppend).is_open() && errno == ENOENT);
  EXPECT_TRUE(open_file(folder / "a", Access::kCreate).is_open());
  EXPECT_TRUE(!open_file(folder / "a", Access::kCreate).is_open() && errno == EEXIST);
  EXPECT_TRUE(!make_folder(folder / "a") && errno == EEXIST);
  EXPECT_EQ(status_of(folder / "").kind, FileStatus::Kind::kFolder);
}

TEST(Platform, AppendsPastFourGigabytes) {
  constexpr int64_t kFar = (int64_t{1} << 32U) + 5;  // the file has a hole, and takes no room
  const ScratchFolder folder;
  const Descriptor file = open_file(folder / "a", Access::kAppendOrCreate);
  ASSERT_TRUE(truncate_file(file.get(), kFar) && write_all(file.get(), bytes_of("end")));
  EXPECT_EQ(status_of(folder / "a").size, kFar + 3);
  Bytes tail(3);
  ASSERT_TRUE(seek_to(file.get(), kFar));
  EXPECT_EQ(read_some(file.get(), tail), 3);
  EXPECT_EQ(as_text(tail), "end");
  EXPECT_EQ(read_file(folder / "a", 100).error().kind, ErrorKind::kInvalid);
}

TEST(Platform, ALockHoldsUpOnlyThoseWhoAskForIt) {
  const ScratchFolder folder;
  Descriptor first = open_file(folder / "a", Access::kAppendOrCreate);
  const Descriptor second = open_file(folder / "a", Access::kAppend);
  ASSERT_TRUE(try_lock(first.get()) && reserve_space(first.get(), 10) && sync_file(first.get()));
  EXPECT_FALSE(try_lock(second.get()));
  EXPECT_EQ(read_file(folder / "a", 100).value().size(), 10U);
  first = Descriptor();
  EXPECT_TRUE(try_lock(second.get()));
}

TEST(Platform, AMappingHasSlackAndOutlastsARename) {
  const ScratchFolder folder;
  for (const size_t size : {1, 4031, 4032, 4096, 65536, 70000}) {
    const std::string path = folder / text(size);
    const Bytes content(size, std::byte{7});
    ASSERT_TRUE(write_file(path, content).ok());
    const SharedBytes mapped = map_file(path, size).value();
    EXPECT_TRUE(replace_file(path, path + ".moved"));
    EXPECT_EQ(joined({mapped}), content);
    EXPECT_EQ(*(mapped.view.data() + size + kSlackBytes - 1), std::byte{0});
    EXPECT_TRUE(mapped.is_mapped || size < 70000);
  }
}

TEST(Platform, EntropyFillsAllOfALongRun) {
  Bytes drawn(1000);
  ASSERT_TRUE(fill_with_entropy(drawn));
  EXPECT_LT(std::ranges::count(drawn, std::byte{0}), 40);  // 4 on average
}

TEST(Platform, SomeCoresAreFast) {
  EXPECT_GE(fast_core_count(), 1);
  EXPECT_LE(fast_core_count(), static_cast<int>(std::thread::hardware_concurrency()));
}

TEST(Platform, FloatsAndPatternsMeanTheSameEverywhere) {
  Digits digits{};
  EXPECT_EQ(shortest_text(0.1F, digits), "0.1");
  EXPECT_EQ(shortest_text(-1e-7, digits), "-1e-07");
  EXPECT_EQ(shortest_text(1200.0, digits), "1200");
  EXPECT_EQ(shortest_text(0.1 + 0.2, digits), "0.30000000000000004");
  EXPECT_TRUE(matches_wildcards("layers.[0-3].*", "layers.2.weight"));
  EXPECT_FALSE(matches_wildcards("layers.[!0-3].*", "layers.2.weight"));
}

}  // namespace
}  // namespace redpoll::platform
