#include "device/formats/bundle/bundle.h"

#include <gtest/gtest.h>

#include <cmath>

#include "base/files.h"
#include "device/formats/bundle/verify_bundle.h"
#include "engine/model/builtin.h"
#include "host/interop/bundle/make_bundle.h"
#include "host/interop/bundle/write_bundle.h"
#include "support/expect.h"

namespace redpoll {
namespace {

Bundle xor_bundle() {
  return must(read_bundle(must(write_example_bundle(must(builtin_model("xor", 0)), {}))));
}

TEST(Bundles, ATrainingProgramIsRecordedWrittenAndVerified) {
  Bundle bundle{must(read_file(DATA_FOLDER "/flare_xor.pte", 1U << 20U)), {}};
  bundle.suites.push_back(must(record_suite(bundle.program, "forward", 3)));
  const std::vector<BundleCase>& cases = bundle.suites[0].cases;
  EXPECT_EQ(cases[0].expected.size(), 10U);  // the loss, the class, four gradients and four parameters
  EXPECT_NE(cases[0].inputs, cases[1].inputs);
  EXPECT_EQ(must(read_bundle(must(write_bundle(bundle)))), bundle);

  const std::vector<CaseResult> results = must(verify_bundle(bundle, {0, 0}));
  ASSERT_EQ(results.size(), 3U);
  EXPECT_TRUE(std::ranges::all_of(results, &CaseResult::passed));

  bundle.suites[0].cases[2].expected[1].as<int64_t>()[0] += 1;
  EXPECT_FALSE(must(verify_bundle(bundle, {10, 10}))[2].passed()) << "integers have no tolerance";
}

TEST(Bundles, AMismatchIsFoundInItsCaseAndMeasured) {
  struct Change {
    float added;
    Tolerance tolerance;
    bool passes;
  };
  for (const auto& [added, tolerance, passes] :
       {Change{0.5, {0, 0.6}, true}, Change{0.5, {0, 0.4}, false}, Change{0.5, {1e6, 0}, true},
        Change{NAN, {1e30, 1e30}, false}, Change{INFINITY, {1e30, 1e30}, false}}) {
    Bundle bundle = xor_bundle();
    bundle.suites[0].cases[1].expected[0].as<float>()[1] += added;
    const std::vector<CaseResult> results = must(verify_bundle(bundle, tolerance));
    EXPECT_TRUE(results[0].passed());
    EXPECT_EQ(results[1].passed(), passes);
    EXPECT_EQ(results[1].mismatch.starts_with("output 0 at [0, 1] should be"), !passes);
    EXPECT_FLOAT_EQ(results[1].largest_error, std::isfinite(added) ? added : INFINITY);
  }
}

TEST(Bundles, OutputsOfAnotherShapeOrNumberFail) {
  Bundle bundle = xor_bundle();
  bundle.suites[0].cases[0].expected[0] = Tensor(DType::kFloat32, {1});
  bundle.suites[0].cases[1].expected.clear();
  const std::vector<CaseResult> results = must(verify_bundle(bundle));
  EXPECT_TRUE(results[0].mismatch.starts_with("output 0 should be float32[1], but is"));
  EXPECT_EQ(results[1].mismatch, "the case expects 0 outputs, but the method gives 1");
  EXPECT_TRUE(fails_with(write_bundle(bundle), {"case 0", "expected output 0", "float32[1]"}));
}

TEST(Bundles, CasesThatDoNotFitAreNeitherWrittenNorRun) {
  const auto refused = [](auto change, std::initializer_list<std::string_view> phrases) {
    Bundle bundle = xor_bundle();
    change(bundle.suites[0]);
    EXPECT_TRUE(fails_with(write_bundle(bundle), phrases));
    EXPECT_TRUE(fails_with(verify_bundle(bundle), phrases));
  };
  refused([](BundleSuite& suite) { suite.method = "decode"; }, {"no method 'decode'", "'forward'"});
  refused([](BundleSuite& suite) { suite.cases[1].inputs.clear(); }, {"case 1", "0 inputs", "takes 1"});
  refused([](BundleSuite& suite) { suite.cases[0].inputs[0] = 1.5; }, {"input 0", "the float 1.5"});
  refused(
      [](BundleSuite& suite) {
        suite.cases[0].inputs[0] = Tensor(DType::kInt64, {2, 2});
      },
      {"int64[2, 2]"});

  EXPECT_TRUE(fails_with(verify_bundle({xor_bundle().program, {}}), {"no test case"}));
  EXPECT_TRUE(fails_with(verify_bundle(xor_bundle(), {.rtol = NAN}), {"rtol"}));
}

TEST(Bundles, DamageAndOtherVersionsAreNamed) {
  const Bundle bundle = xor_bundle();
  Bytes file = must(write_bundle(bundle));
  for (size_t size = 0; size + 32 < file.size(); size += 7)
    EXPECT_TRUE(fails_with(read_bundle(ByteView(file).first(size)), {"truncated"})) << size;
  EXPECT_TRUE(fails_with(read_bundle(bundle.program), {"plain .pte"}));

  Bytes newer = file;
  const uint32_t root = must(ByteReader(file).read<uint32_t>("the root"));
  *std::find(newer.begin() + root + 4, newer.end(), std::byte{kBundleVersion}) = std::byte{3};
  EXPECT_TRUE(fails_with(read_bundle(newer), {"version 3", "upgrade"}));
  file[7] = std::byte{'9'};
  EXPECT_TRUE(fails_with(read_bundle(file), {"'BP09'"}));
}

}  // namespace
}  // namespace redpoll
