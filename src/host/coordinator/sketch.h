// A count sketch (Charikar, Chen and Farach-Colton, 2002): a long vector folded into a few hundred numbers,
// with random signs. It is linear, and keeps the angle between two vectors to within a few degrees.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace redpoll {

using Sketch = std::vector<double>;

template <class Number>
Sketch sketch_of(const std::vector<Number>& numbers, double scale) {
  constexpr size_t kMaxBins = 512;
  constexpr uint64_t kMixer = 0x9E3779B97F4A7C15;
  Sketch sketch(std::min(kMaxBins, numbers.size()));
  for (uint64_t i = 0; i < numbers.size(); ++i) {
    const uint64_t hash = ((i * kMixer) ^ ((i * kMixer) >> 32U)) * kMixer;
    sketch[i % kMaxBins] += static_cast<double>(numbers[i]) * (hash >> 63U == 0 ? scale : -scale);
  }
  return sketch;
}

/// 0 if either is all zeros.
inline double cosine_of(const Sketch& a, const Sketch& b) {
  const auto dot = [](const Sketch& x, const Sketch& y) {
    return std::inner_product(x.begin(), x.end(), y.begin(), 0.0);
  };
  const double norms = std::sqrt(dot(a, a) * dot(b, b));
  return norms > 0 ? dot(a, b) / norms : 0;
}

}  // namespace redpoll
