#include "host/interop/model_io.h"

#include "base/files.h"
#include "base/scratch_folder.h"
#include "support/expect.h"

namespace redpoll {
namespace {

TEST(ModelIo, TheExtensionChoosesOnSavingAndTheContentOnLoading) {
  const ScratchFolder folder;
  const Model model = must(load_model("builtin:lenet", 4));
  must(save_model(model, folder / "a.REDPOLL"));
  must(save_model(model, folder / "b.safetensors"));
  std::filesystem::rename(folder / "a.REDPOLL", folder / "a.pte");
  EXPECT_TRUE(must(load_model(folder / "a.pte", 0)) == model);
  for (const char* name : {"a.pte", "b.safetensors"}) {
    EXPECT_TRUE(std::ranges::is_permutation(must(load_weights(folder / name)), state_dict(model))) << name;
  }
  EXPECT_TRUE(
      fails_with(load_model(folder / "b.safetensors", 0), {"b.safetensors", "weights but no program"}));
}

TEST(ModelIo, AModelWithoutANameTakesItsFiles) {
  EXPECT_EQ(must(load_model(FLARE_XOR_PTE, 0)).name, "flare_xor");
}

TEST(ModelIo, NothingIsWrittenThatWouldNotOpen) {
  const ScratchFolder folder;
  Model model = must(load_model("builtin:xor", 0));
  must(save_format_of("a.redpoll"));
  EXPECT_TRUE(fails_with(save_format_of("a.onnx"), {"a.onnx", ".redpoll, .safetensors"}));
  EXPECT_TRUE(fails_with(save_model(model, folder / "redpoll"), {"extension"}));
  model.state.pop_back();
  EXPECT_TRUE(fails_with(save_model(model, folder / "a.redpoll"), {"a.redpoll", "linear2.bias"}));
  EXPECT_EQ(folder.entry_count(), 0);
}

TEST(ModelIo, ErrorsNameTheFileAndTheCause) {
  const ScratchFolder folder;
  const std::string path = folder / "net.redpoll";
  EXPECT_TRUE(fails_with(load_model(path, 0), {path, "No such file"}));
  EXPECT_TRUE(fails_with(load_model("builtin:vgg", 0), {"'vgg'", "lenet", "resnet8"}));
  EXPECT_TRUE(fails_with(load_model("lenet", 0), {"write builtin:lenet"}));

  const std::vector<std::pair<std::string_view, std::string_view>> contents = {
      {"", "empty"},
      {"REDPOLL\nabc", "truncated"},
      {"....ET12eh00", "truncated"},
      {"....ET13....", "'ET13'"},
      {"PK\x03\x04", "truncated"},
      {"\x80\x04K\x01.", "plain pickle"},
      {"version https://git-lfs.github.com/spec/v1", "git lfs pull"},
      {"x,y\n1,2\n", "not a .redpoll"},
  };
  for (const auto& [content, cause] : contents) {
    must(write_file(path, bytes_of(content)));
    EXPECT_TRUE(fails_with(load_model(path, 0), {path, cause}));
    EXPECT_TRUE(fails_with(load_weights(path), {path, cause}));
  }
}

}  // namespace
}  // namespace redpoll
