#include <sys/stat.h>
#include <unistd.h>

#include <cmath>
#include <fstream>
#include <limits>
#include <map>
#include <set>

#include "base/base64.h"
#include "base/bytes.h"
#include "base/files.h"
#include "base/json.h"
#include "base/random.h"
#include "base/scratch_folder.h"
#include "base/tensor.h"
#include "base/tree.h"
#include "support/expect.h"

namespace redpoll {
namespace {

uint16_t narrowed(float value, DType dtype) {
  uint16_t bits = 0;
  convert_elements(&value, DType::kFloat32, &bits, dtype, 1);
  return bits;
}

float widened(uint16_t bits, DType dtype) {
  float value = 0;
  convert_elements(&bits, dtype, &value, DType::kFloat32, 1);
  return value;
}

TEST(DType, NamesGoBothWays) {
  for (uint8_t code = 0; code <= static_cast<uint8_t>(DType::kBool); ++code) {
    EXPECT_EQ(dtype_named(name_of(DType{code})), DType{code});
  }
  EXPECT_EQ(name_of(DType::kBFloat16), "bfloat16");
  EXPECT_EQ(dtype_named("complex64"), std::nullopt);
}

TEST(DType, EveryHalfPrecisionNumberSurvivesFloat32) {
  for (const DType dtype : {DType::kFloat16, DType::kBFloat16}) {
    for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
      const float value = widened(bits, dtype);
      if (std::isnan(value)) {
        ASSERT_TRUE(std::isnan(widened(narrowed(value, dtype), dtype)));
      } else {
        ASSERT_EQ(narrowed(value, dtype), bits) << name_of(dtype);
      }
    }
  }
}

TEST(DType, HalfPrecisionRoundsToTheNearestAndTiesToEven) {
  const std::vector<std::tuple<DType, float, uint16_t>> cases = {
      {DType::kFloat16, 1, 0x3C00},
      {DType::kFloat16, -2.5F, 0xC100},
      {DType::kFloat16, 1 + 0x1p-11F, 0x3C00},
      {DType::kFloat16, 1 + 0x3p-11F, 0x3C02},
      {DType::kFloat16, 2 - 0x1p-12F, 0x4000},
      {DType::kFloat16, 65519, 0x7BFF},
      {DType::kFloat16, 65520, 0x7C00},
      {DType::kFloat16, 0x1p-24F, 0x0001},
      {DType::kFloat16, 0x1p-25F, 0x0000},
      {DType::kBFloat16, 1 + 0x1p-8F, 0x3F80},
      {DType::kBFloat16, 1 + 0x3p-8F, 0x3F82},
      {DType::kBFloat16, std::numeric_limits<float>::max(), 0x7F80},
  };
  for (const auto& [dtype, value, bits] : cases) EXPECT_EQ(narrowed(value, dtype), bits) << value;
}

TEST(DType, FloatsTruncateAndSaturateIntoIntegers) {
  const Tensor floats = Tensor::of<float>({6}, {-1.9F, 0.5F, 300, -1e30F, INFINITY, NAN});
  EXPECT_EQ(Tensor(floats.view(), DType::kInt8), Tensor::of<int8_t>({6}, {-1, 0, 127, -128, 127, 0}));
  EXPECT_EQ(Tensor(floats.view(), DType::kInt64),
            Tensor::of<int64_t>({6}, {-1, 0, 300, INT64_MIN, INT64_MAX, 0}));
  EXPECT_EQ(Tensor(Tensor::of<float>({3}, {0, 0.25F, -3}).view(), DType::kBool),
            Tensor::of<bool>({3}, {false, true, true}));
}

TEST(Tensor, ShapesFromOutsideAreChecked) {
  EXPECT_EQ(must(checked_element_count(Shape{})), 1);
  EXPECT_EQ(must(checked_element_count(Shape{3, 0, 5})), 0);
  EXPECT_TRUE(fails_with(checked_element_count(Shape{2, -1}), {"[2, -1]", "negative"}));
  EXPECT_TRUE(fails_with(checked_element_count(Shape{0, int64_t{1} << 40, int64_t{1} << 40}), {"limit"}));
  EXPECT_TRUE(fails_with(checked_element_count(Shape(17, 1)), {"17 dimensions"}));
  EXPECT_TRUE(
      fails_with(Tensor::from_bytes(DType::kInt16, {2}, bytes_of("abc")), {"needs 4 bytes", "has 3"}));
  EXPECT_EQ(must(Tensor::from_bytes(DType::kBool, {1}, bytes_of("\x07"))), Tensor::of<bool>({1}, {true}));
}

TEST(Bytes, ReadingStopsAtTheEnd) {
  ByteReader reader(bytes_of("\x01\x02\x03"));
  EXPECT_EQ(must(reader.read<uint16_t>("a count")), 0x0201);
  EXPECT_TRUE(fails_with(reader.read<uint16_t>("a count"), {"a count needs 2 bytes at byte 2"}));
  EXPECT_EQ(reader.remaining(), 1);
  EXPECT_FALSE(slice_bytes(bytes_of("abc"), 2, UINT64_MAX, "it").ok());
}

TEST(Random, StreamsDependOnEveryPartOfTheirKeyAndItsOrder) {
  const RandomKey key(7);
  const std::vector<RandomKey> keys = {key,
                                       RandomKey(8),
                                       key.with(0),
                                       key.with(1).with(2),
                                       key.with(2).with(1),
                                       key.with("ab").with("c"),
                                       key.with("a").with("bc")};
  std::set<uint64_t> drawn;
  for (const RandomKey& each : keys) {
    for (uint64_t counter = 0; counter < 100; ++counter) drawn.insert(each.at(counter));
  }
  EXPECT_EQ(drawn.size(), 100 * keys.size());

  Random random(RandomKey(7).with("x"));
  EXPECT_EQ(random.bits(), key.with("x").at(0));
  EXPECT_EQ(random.bits(), key.with("x").at(1));
}

// Each bound is about five standard errors.
TEST(Random, DistributionsHaveTheirMoments) {
  constexpr int kDraws = 60'000;
  Random random(RandomKey(1));
  double uniform_mean = 0;
  double normal_mean = 0;
  double normal_variance = 0;
  std::vector<int> faces(6);
  for (int i = 0; i < kDraws; ++i) {
    uniform_mean += random.uniform() / kDraws;
    const double normal = random.normal();
    normal_mean += normal / kDraws;
    normal_variance += normal * normal / kDraws;
    ++faces.at(random.below(6));
  }
  EXPECT_NEAR(uniform_mean, 0.5, 0.006);
  EXPECT_NEAR(normal_mean, 0, 0.02);
  EXPECT_NEAR(normal_variance, 1, 0.03);
  for (const int count : faces) EXPECT_NEAR(count, kDraws / 6.0, 460);
}

TEST(Random, ShufflingReachesEveryOrderEvenly) {
  Random random(RandomKey(2));
  std::map<std::vector<int>, int> counts;
  for (int i = 0; i < 6000; ++i) {
    std::vector<int> items = {0, 1, 2};
    random.shuffle(std::span(items));
    ++counts[items];
  }
  EXPECT_EQ(counts.size(), 6);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 145);
}

TEST(Files, WritingReplacesTheFileAndLeavesNothingElse) {
  const ScratchFolder folder;
  must(write_file(folder / "a", bytes_of("the first, longer text")));
  must(write_file(folder / "a", bytes_of("second")));
  EXPECT_EQ(as_text(must(read_file(folder / "a", 6))), "second");
  EXPECT_EQ(folder.entry_count(), 1);
}

TEST(Files, FailuresNameThePathAndLeaveNoPartialFile) {
  const ScratchFolder folder;
  must(write_file(folder / "a", bytes_of("second")));
  EXPECT_TRUE(fails_with(read_file(folder / "a", 5), {folder / "a", "limit of 5 bytes"}));
  EXPECT_EQ(read_file(folder / "absent", 5).error().kind, ErrorKind::kNotFound);
  EXPECT_TRUE(fails_with(write_file(folder / "absent/b", {}), {folder / "absent/b", "cannot write"}));

  std::filesystem::create_directory(folder / "taken");
  EXPECT_TRUE(fails_with(read_file(folder / "taken", 1 << 20), {"directory"}));
  EXPECT_TRUE(fails_with(write_file(folder / "taken", bytes_of("x")), {"directory"}));
  EXPECT_EQ(folder.entry_count(), 2);
}

TEST(Files, WhatACrashLeftUnderTheSameProcessIdIsNotInTheWay) {
  const ScratchFolder folder;
  for (int serial = 0; serial < 100; ++serial)
    std::ofstream(folder / text("a.partial-", ::getpid(), "-", serial)) << "left";
  must(write_file(folder / "a", bytes_of("new")));
  EXPECT_EQ(as_text(must(read_file(folder / "a", 3))), "new");
}

TEST(Files, APrivateFileStaysPrivate) {
  const ScratchFolder folder;
  must(write_file(folder / "a", bytes_of("first")));
  std::filesystem::permissions(folder / "a", std::filesystem::perms::owner_read);
  must(write_file(folder / "a", bytes_of("second")));
  EXPECT_EQ(std::filesystem::status(folder / "a").permissions(), std::filesystem::perms::owner_read);
}

TEST(Files, ALinkIsWrittenThrough) {
  const ScratchFolder folder;
  must(write_file(folder / "a", bytes_of("first")));
  std::filesystem::create_symlink("a", folder / "link");
  must(write_file(folder / "link", bytes_of("second")));
  EXPECT_TRUE(std::filesystem::is_symlink(folder / "link"));
  EXPECT_EQ(as_text(must(read_file(folder / "a", 6))), "second");
}

TEST(Files, APipeIsNotReplaced) {
  const ScratchFolder folder;
  ASSERT_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_TRUE(fails_with(write_file(folder / "pipe", bytes_of("x")), {folder / "pipe", "not a file"}));
  EXPECT_TRUE(std::filesystem::is_fifo(folder / "pipe"));
}

TEST(Json, AnErrorCitesOnlyTheStartOfALongToken) {
  for (const std::string_view start : {"\"1234", "1234"}) {  // a string without an end; too large a number
    const Result<Tree> tree = parse_json(text(start, std::string(10'000, '0')));
    ASSERT_TRUE(fails_with(tree, {"not valid JSON", start, "...'"}));
    EXPECT_LT(tree.error().message.size(), 300U);
  }
}

TEST(Json, PythonsIsWrittenAsItWasRead) {
  const std::string json =
      R"({"a": [-Infinity, "Infinity", NaN, "NaN", 1.0, 1e-05, 1e+05, -3], "\"\\\n\u0001\u000cé": {}, "a": [null, true]})";
  EXPECT_EQ(to_python_json(must(parse_python_json(json))), json);
  EXPECT_TRUE(fails_with(parse_python_json("{NaN: 1}"), {"no quotation marks"}));
  EXPECT_TRUE(fails_with(parse_json("[NaN]"), {"not valid JSON"}));
}

TEST(Json, OnlyBareSpecialNumbersAreNumbers) {
  const std::string json = R"(["\\", NaN, "\\\" NaN", {"Infinity": [-Infinity, "NaN"]}, [[], [1]]])";
  EXPECT_EQ(to_python_json(must(parse_python_json(json))), json);
  EXPECT_TRUE(fails_with(parse_python_json(R"(["NaN\"])"), {"truncated or damaged"}));
}

TEST(Json, ARepeatedKeyKeepsItsFirstPositionAndLastValue) {
  EXPECT_EQ(to_json(must(parse_json(R"({"a": [1], "b": 1e5, "a": "\f"})"))), R"({"a":"\f","b":100000.0})");
}

TEST(Json, PythonsSpecialNumbersAreRead) {
  const Tree json = must(
      parse_python_json(R"({"a": -Infinity, "b": "Infinity", "c": NaN, "d": "\" NaN", "e": -1, "f": null})"));
  EXPECT_EQ(must(json.real("a")), -INFINITY);
  EXPECT_EQ(must(json.real("b")), INFINITY);
  EXPECT_TRUE(std::isnan(must(json.real("c"))));
  EXPECT_EQ(must(json.string("d")), "\" NaN");
  EXPECT_EQ(must(json.real("e")), -1);
  EXPECT_TRUE(fails_with(json.list("e"), {"'e' should be a list"}));
  EXPECT_TRUE(fails_with(json.list("f"), {"'f' is missing"}));
}

TEST(Base64, MatchesTheStandardsExamples) {
  for (const auto& [plain, encoded] : std::map<std::string, std::string>{
           {"", ""}, {"f", "Zg=="}, {"fo", "Zm8="}, {"foobar", "Zm9vYmFy"}, {"\xFB\xFF", "+/8="}}) {
    EXPECT_EQ(to_base64(bytes_of(plain)), encoded);
    EXPECT_EQ(as_text(must(from_base64(encoded))), plain);
    EXPECT_EQ(as_text(must(from_base64(encoded.substr(0, encoded.find('='))))), plain);
  }
  for (const char* bad : {"Zg=", "Z===", "Zg==Zg==", "Z", "A", "Zh==", "Zg\n", "-_8="})
    EXPECT_FALSE(from_base64(bad).ok()) << bad;
}

TEST(Base64, TheUrlVariantHasOneSpelling) {
  EXPECT_EQ(as_text(must(from_base64("-_8", Base64::kUrl))), "\xFB\xFF");
  for (const char* bad : {"-_8=", "+/8", "-_9"}) EXPECT_FALSE(from_base64(bad, Base64::kUrl).ok()) << bad;
}

TEST(Text, PartsJoinAndErrorsGainTheirLocation) {
  EXPECT_EQ(text("a", ' ', 3, ' ', 0.25, ' ', Shape{2, 3}, ' ', DType::kInt8), "a 3 0.25 [2, 3] int8");
  EXPECT_EQ(Status(invalid("bad ", 1)).within("line ", 2).within("job.toml").error().message,
            "job.toml: line 2: bad 1");
}

TEST(Text, QuotingEscapesControlsAndCutsBetweenCharacters) {
  EXPECT_EQ(quote("a\n\x1b"), "'a\\x0a\\x1b'");
  const std::string start(119, 'x');
  EXPECT_EQ(quote(start + "\u00e9 and more"), "'" + start + "...'");
}

TEST(Text, OnlyANearWordIsSuggested) {
  const std::vector<std::string> words = {"epochs", "learning_rate", "momentum"};
  EXPECT_EQ(nearest_word("learningrate", words), "learning_rate");
  EXPECT_EQ(nearest_word("epoch", words), "epochs");
  EXPECT_EQ(nearest_word("colour", words), std::nullopt);
}

TEST(Tree, KeepsAListOfFlagsAsFlags) { EXPECT_EQ(to_json(std::vector{true, false}), "[true,false]"); }

}  // namespace
}  // namespace redpoll
