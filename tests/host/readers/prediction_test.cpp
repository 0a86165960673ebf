// Images and arrays as a prediction reads them: without labels, and as the model remembers.
#include <filesystem>

#include "base/files.h"
#include "base/scratch_folder.h"
#include "device/data/samples.h"
#include "device/formats/safetensors.h"
#include "host/readers/load.h"

namespace redpoll {
namespace {

using namespace std::string_view_literals;

// One grey pixel of 16 bits, with the value 1000.
constexpr std::string_view kOnePixelPng =
    "\x89\x50\x4E\x47\x0D\x0A\x1A\x0A\x00\x00\x00\x0D\x49\x48\x44\x52\x00\x00\x00\x01\x00\x00\x00\x01"
    "\x10\x00\x00\x00\x00\x6A\xEE\x47\x16\x00\x00\x00\x0B\x49\x44\x41\x54\x78\x9C\x63\x60\x7E\x01\x00"
    "\x00\xF1\x00\xEC\x2C\xEB\x37\x2E\x00\x00\x00\x00\x49\x45\x4E\x44\xAE\x42\x60\x82"sv;

class Prediction : public testing::Test {
 protected:
  Prediction() {
    model.data.classes = {"cat", "dog"};
    model.data.image = ImageSize{1, 28, 28, 12};
  }

  std::string image(const std::string& name) {
    std::string path = folder / name;
    std::filesystem::create_directories(std::filesystem::path(path).parent_path());
    must(write_file(path, bytes_of(kOnePixelPng)));
    return path;
  }

  LoadedData load(const std::string& name) {
    LoadedData data = must(load_data(
        {.source = folder / name, .part = DataPart::kTest, .for_prediction = true, .model = &model}));
    EXPECT_EQ(data.dataset->layout().target_count(), 0U);
    return data;
  }

  static float first_value(const LoadedData& data) {
    return must(read_column(*data.dataset, 0, DType::kFloat32)).as<float>()[0];
  }

  ScratchFolder folder;
  Model model = builtin("lenet");
};

TEST_F(Prediction, TakesOneImageOrAnyFolderOfThem) {
  using Paths = std::vector<std::string>;
  const Paths flat{image("flat/a.png"), image("flat/b.png")};
  EXPECT_EQ(load("flat").sources, flat);
  EXPECT_EQ(load("flat/b.png").sources, Paths{flat[1]});
  const Paths unknown{image("new/ant/a.png"), image("new/bee/more/a.png")};
  EXPECT_EQ(load("new").sources, unknown);
  image("parts/Training/cat/a.png");
  const Paths tested{image("parts/Testing/cat/a.png")};
  EXPECT_EQ(load("parts").sources, tested);
  EXPECT_EQ(load("flat").dataset->layout().columns[0].shape, (Shape{1, 28, 28}));
  EXPECT_FLOAT_EQ(first_value(load("flat")), 1000.0F / 4095);
}

TEST_F(Prediction, TakesArraysWithoutLabels) {
  must(write_file(folder / "a.safetensors",
                  write_safetensors({{"x", Tensor::of({1, 784}, std::vector<uint8_t>(784, 1))}})));
  model.data.pixels = {true};
  EXPECT_EQ(first_value(load("a.safetensors")), 1.0F / 255);
  model.data.pixels = {false};
  EXPECT_EQ(first_value(load("a.safetensors")), 1);
}

}  // namespace
}  // namespace redpoll
