// Converting and bundling as a library. tests/python/formats checks the files against PyTorch and ExecuTorch.
#include "host/interop/convert/convert.h"

#include "base/scratch_folder.h"
#include "host/interop/bundle/make_bundle.h"
#include "host/interop/model_io.h"
#include "host/interop/pte/files.h"
#include "support/expect.h"

namespace redpoll {
namespace {

using Names = std::vector<std::string>;

TEST(Convert, AProgramGoesThroughABundleByteForByte) {
  const ScratchFolder folder;
  const Conversion bundled = must(convert_file({.in = FLARE_XOR_PTE, .out = folder / "a.bpte"}));
  EXPECT_EQ(bundled.kind, Conversion::Kind::kProgram);
  EXPECT_EQ(bundled.left_out, Names());
  const std::vector<CaseResult> results = must(verify_bundle_file(folder / "a.bpte", {}));
  EXPECT_EQ(std::ranges::count_if(results, &CaseResult::passed), kExampleCases);

  EXPECT_EQ(must(convert_file({.in = folder / "a.bpte", .out = folder / "b.pte"})).left_out,
            Names{"the test cases"});
  EXPECT_TRUE(must(read_file(folder / "b.pte", kMaxFileBytes)) ==
              must(read_file(FLARE_XOR_PTE, kMaxFileBytes)));
}

TEST(Convert, WeightsGoBetweenTheirFormatsAndTakeNoOptions) {
  const ScratchFolder folder;
  const Conversion first = must(convert_file({.in = "builtin:xor", .out = folder / "a.ptd"}));
  EXPECT_EQ(first.left_out, (Names{"the programs", "the loss"}));
  ConvertOptions options{.in = folder / "a.ptd", .out = folder / "b.safetensors"};
  EXPECT_EQ(must(convert_file(options)).tensors, 4);
  EXPECT_TRUE(std::ranges::is_permutation(must(load_weights(options.out)), state_dict(first.model)));
  options.batch_size = 2;
  EXPECT_TRUE(fails_with(convert_file(options), {"weights alone"}));
}

TEST(MakeBundle, AnExistingProgramIsKeptAndTakesNoOptions) {
  const Bundle bundle = must(make_bundle({.model = FLARE_XOR_PTE, .cases = 3})).bundle;
  EXPECT_TRUE(bundle.program == must(read_file(FLARE_XOR_PTE, kMaxFileBytes)));
  EXPECT_EQ(bundle.suites.at(0).cases.size(), 3U);
  EXPECT_TRUE(fails_with(make_bundle({.model = FLARE_XOR_PTE, .train = true}), {"bundled as it is"}));
}

}  // namespace
}  // namespace redpoll
