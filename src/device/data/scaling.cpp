#include "device/data/scaling.h"

#include <algorithm>
#include <cmath>

namespace redpoll {

int64_t normalisation_run(ShapeView example, int64_t means) {
  if (means == 0) return 0;
  const int64_t values = element_count(example);
  if (means == 1 || (!example.empty() && means == example[0])) return values / means;
  return means == values || (!example.empty() && means == example.back()) ? 1 : 0;
}

template <class Number>
void normalise(std::span<Number> examples, int64_t run, const Scale& scale) {
  for (Number* values = examples.data(); values < examples.data() + examples.size();) {
    for (size_t group = 0; group < scale.mean.size(); ++group, values += run) {
      const auto mean = static_cast<Number>(scale.mean[group]);
      const auto deviation = static_cast<Number>(scale.deviation[group]);
      for (int64_t i = 0; i < run; ++i) values[i] = (values[i] - mean) / deviation;
    }
  }
}

template void normalise(std::span<float> examples, int64_t run, const Scale& scale);
template void normalise(std::span<double> examples, int64_t run, const Scale& scale);

bool has_large_mean(const Scale& scale) {
  return std::ranges::any_of(scale.mean, [](double mean) { return std::abs(mean) > kLargeNumber; });
}

}  // namespace redpoll
