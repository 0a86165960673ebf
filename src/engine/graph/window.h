// How a convolution or a pool slides over an image.
#pragma once

#include <cstdint>

namespace redpoll::graph {

/// One spatial axis of a sliding window. A tap is one position of the kernel: tap `k` of output `o` reads
/// input `o * stride + k * dilation - padding`. Taps outside the input are skipped, so the output size alone
/// determines the padding at the far end.
struct Slide {
  int64_t input = 1;
  int64_t output = 1;
  int64_t kernel = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t padding = 0;

  bool operator==(const Slide&) const = default;
};

struct Window {
  Slide height;
  Slide width;

  bool operator==(const Window&) const = default;
};

}  // namespace redpoll::graph
