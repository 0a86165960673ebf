// PNG and JPEG files, their EXIF, and their scaling.
#include "host/readers/images/image_decoding.h"

#include "fuzz/target.h"

namespace redpoll::fuzz {
namespace image_target {

Status read(ByteView input) {
  constexpr int64_t kMaxPixels = 1 << 16;
  const Image size = RP_TRY(decode_image(input, false));
  if (size.height * size.width > kMaxPixels) return {};
  const Image image = RP_TRY(decode_image(input));
  for (const int64_t channels : {1, 3}) {
    ImageEncoder encoder(nullptr, {channels, 5, 7}, 1);
    RP_TRY(encoder.add(image.picture()));
    encoder.measure_bits();
    RP_TRY(std::move(encoder).finish());
  }
  return {};
}

const Registration kTarget({"image", read});

}  // namespace image_target
}  // namespace redpoll::fuzz
