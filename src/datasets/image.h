// PNG and JPEG files as pixels.
#pragma once

#include <cstdint>
#include <vector>

#include "base/bytes.h"

namespace redpoll {

constexpr int64_t kMaxImagePixels = 120'000'000;

/// Row by row, with red, green and blue in each pixel.
struct Image {
  int64_t height = 0;
  int64_t width = 0;
  bool is_grey = false;  // as it was stored
  std::vector<uint8_t> pixels;
};

bool looks_like_image(std::string_view head);

/// The format is told by the content. Alpha is dropped, as by Pillow's `convert("RGB")`.
Result<Image> decode_image(ByteView file, bool with_pixels = true);

/// Writes 1 or 3 planes of this size, as Pillow's `convert` and then its bilinear `resize` make them.
void write_planes(const Image& image, int64_t channels, int64_t height, int64_t width, uint8_t* out);

}  // namespace redpoll
