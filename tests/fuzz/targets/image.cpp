// PNG and JPEG files, and their scaling.
#include "datasets/image.h"

#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace image_target {

Status read(ByteView input) {
  constexpr int64_t kMostPixels = 1 << 16;
  const Image size = RP_TRY(decode_image(input, false));
  if (size.height * size.width > kMostPixels) return {};
  const Image image = RP_TRY(decode_image(input));
  std::vector<uint8_t> planes(size_t{3} * 5 * 7);
  for (const int64_t channels : {1, 3}) write_planes(image, channels, 5, 7, planes.data());
  return {};
}

const Registration kTarget({"image", read});

}  // namespace image_target
}  // namespace redpoll::fuzz
