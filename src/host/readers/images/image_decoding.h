// PNG and JPEG files as pixels.
#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "device/data/images/image.h"

namespace redpoll {

/// A `Picture` that owns its pixels.
struct Image {
  int64_t height = 0;
  int64_t width = 0;
  int64_t channels = 3;
  int64_t bits = 8;
  bool is_grey = false;  // as it was stored
  Bytes pixels;

  Picture picture() const { return {height, width, channels, bits, pixels}; }
};

bool looks_like_image(std::string_view head);

/// The format is told by the content. The image is rotated as its EXIF says.
Result<Image> decode_image(ByteView file, bool with_pixels = true);

}  // namespace redpoll
