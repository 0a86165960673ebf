#include "device/data/images/image.h"

#include "device/data/images/pixels.h"
#include "device/data/samples.h"

namespace redpoll {
namespace {

Model taking_images(const ImageSize& size) {
  Model model = builtin("mlp");
  model.data.image = size;
  return model;
}

ByteView view_of(const std::vector<uint8_t>& values) { return std::as_bytes(std::span(values)); }

std::vector<float> encoded(const Model& model, const Picture& picture) {
  return elements<float>(must(read_column(*must(encode_images(model, {&picture, 1})), 0, DType::kFloat32)));
}

TEST(EncodeImages, TakesEachLayoutOfPixels) {
  const Model model = taking_images({3, 2, 1});
  const std::vector<float> planes{1, 0, 0.2F, 0, 0, 0.4F};
  const std::vector<uint8_t> rgb{255, 51, 0, 0, 0, 102};
  const std::vector<uint8_t> bgra_with_gaps{0, 51, 255, 9, 7, 7, 102, 0, 0, 9};
  const std::vector<uint8_t> grey_and_alpha{255, 9, 51, 9};
  EXPECT_EQ(encoded(model, {2, 1, 3, 8, view_of(rgb)}), planes);
  EXPECT_EQ(encoded(model, {2, 1, 4, 8, view_of(bgra_with_gaps), 6, true}), planes);
  EXPECT_EQ(encoded(model, {2, 1, 2, 8, view_of(grey_and_alpha)}),
            (std::vector<float>{1, 0.2F, 1, 0.2F, 1, 0.2F}));
}

TEST(EncodeImages, ScalesSixteenBitsWithoutRoundingToTheModelsWhite) {
  const std::vector<uint16_t> grey{1000, 1001};
  const Picture picture{1, 2, 1, 16, std::as_bytes(std::span(grey))};
  EXPECT_EQ(encoded(taking_images({1, 1, 1, 12}), picture), std::vector<float>{1000.5F / 4095});
}

TEST(EncodeImages, NamesTheExampleThatIsWrong) {
  const std::vector<uint8_t> bytes(12);
  const Picture sound{2, 2, 3, 8, view_of(bytes)};
  const auto after_sound = [&](const Picture& picture) {
    return encode_images(builtin("mlp"), std::vector{sound, picture});
  };
  EXPECT_TRUE(
      fails_with(after_sound({2, 2, 4, 8, view_of(bytes)}), {"example 2", "16 bytes, but it has 12"}));
  EXPECT_TRUE(fails_with(after_sound({1, 2, 6, 8, view_of(bytes)}), {"example 2", "6 channels"}));
  EXPECT_TRUE(fails_with(after_sound({0, 2, 3, 8, {}}), {"example 2", "2 by 0 pixels"}));
  EXPECT_TRUE(fails_with(after_sound({2, 2, 3, 8, view_of(bytes), 5}), {"example 2", "5 bytes apart"}));
  EXPECT_TRUE(fails_with(encode_images(builtin("lenet"), {}), {"no images"}));
}

TEST(Pixels, ADeviceFollowsTheModelOrTheShapeAndNeverItsOwnValues) {
  Model model = builtin("mlp");
  const auto first_value = [&](uint8_t level, bool is_marked) -> Result<float> {
    const auto bytes =
        dataset_of(Tensor::of({1, 784}, std::vector(784, level)), Tensor::of<int64_t>({1}, {0}), is_marked);
    return RP_TRY(read_column(*RP_TRY(with_pixels_of(model, bytes)), 0, DType::kFloat32)).as<float>()[0];
  };
  EXPECT_EQ(must(first_value(255, false)), 1);
  EXPECT_TRUE(fails_with(first_value(1, false), {"data.pixels"}));
  EXPECT_EQ(must(first_value(1, true)), 1.0F / 255);
  model.data.pixels = {true};
  EXPECT_EQ(must(first_value(1, false)), 1.0F / 255);
  model.data.pixels = {false};
  EXPECT_EQ(must(first_value(77, true)), 77);
}

}  // namespace
}  // namespace redpoll
