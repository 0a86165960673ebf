#include <algorithm>
#include <cmath>

#include "datasets/image.h"

namespace redpoll {
namespace {

using Plane = std::vector<uint8_t>;

// The pixels of the source that make one of the result.
struct Taps {
  int64_t first = 0;
  std::vector<double> weights;
};

// A triangle that widens as the image shrinks, so that every pixel counts.
Taps taps_for(int64_t place, int64_t from, int64_t to) {
  const double scale = static_cast<double>(from) / static_cast<double>(to);
  const double reach = std::max(scale, 1.0);
  const double centre = (static_cast<double>(place) + 0.5) * scale;
  Taps taps{std::max<int64_t>(0, std::llround(centre - reach))};
  double total = 0;
  for (int64_t at = taps.first; at < std::min<int64_t>(from, std::llround(centre + reach)); ++at)
    total += taps.weights.emplace_back(
        std::max(0.0, 1 - std::fabs(static_cast<double>(at) + 0.5 - centre) / reach));
  for (double& weight : taps.weights) weight /= total;
  return taps;
}

// Scales each row, and gives the result transposed: twice scales both axes.
Plane scaled_rows(const Plane& plane, int64_t rows, int64_t from, int64_t to) {
  std::vector<Taps> all_taps;
  for (int64_t place = 0; place < to; ++place) all_taps.push_back(taps_for(place, from, to));
  Plane result(static_cast<size_t>(rows * to));
  for (int64_t row = 0; row < rows; ++row) {
    for (int64_t place = 0; const Taps& taps : all_taps) {
      const uint8_t* pixel = plane.data() + row * from + taps.first;
      double sum = 0.5;
      for (const double weight : taps.weights) sum += weight * *pixel++;
      result[static_cast<size_t>(place++ * rows + row)] = static_cast<uint8_t>(sum);
    }
  }
  return result;
}

// ITU-R 601's weights, in 16 bits.
uint8_t brightness(const uint8_t* pixel) {
  return static_cast<uint8_t>((pixel[0] * 19595U + pixel[1] * 38470U + pixel[2] * 7471U + 0x8000U) >> 16U);
}

}  // namespace

void write_planes(const Image& image, int64_t channels, int64_t height, int64_t width, uint8_t* out) {
  for (int64_t channel = 0; channel < channels; ++channel) {
    Plane plane(image.pixels.size() / 3);
    for (size_t i = 0; i < plane.size(); ++i)
      plane[i] = channels == 1 ? brightness(&image.pixels[3 * i])
                               : image.pixels[3 * i + static_cast<size_t>(channel)];
    if (image.height != height || image.width != width)
      plane = scaled_rows(scaled_rows(plane, image.height, image.width, width), width, image.height, height);
    out = std::ranges::copy(plane, out).out;
  }
}

}  // namespace redpoll
