#include "host/privacy/loss_distribution.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <complex>
#include <vector>

#include "device/update/guarantee.h"

namespace redpoll {
namespace {

constexpr double kFinestStep = 1e-4;
constexpr double kReach = 10;       // deviations of the noise; beyond, the loss counts as infinite
constexpr double kCutMass = 1e-15;  // that may fall outside the composed grid; it is added to delta
constexpr double kUsualPoints = 1 << 16;
constexpr double kMaxPoints = 1 << 21;

// A privacy loss distribution on a grid: `probabilities[i]` is that of a loss of `first + i` steps.
struct Distribution {
  int64_t first = 0;
  std::vector<double> probabilities;
  double of_infinity = 0;
};

// The output is N(0, s²) without the device, and with it N(1, s²) with probability q.
class SampledGaussian {
 public:
  SampledGaussian(const Mechanism& mechanism, Neighbour neighbour)
      : s_(mechanism.noise_multiplier),
        q_(mechanism.sampling_rate),
        sign_(neighbour == Neighbour::kWithout ? 1 : -1) {}

  std::pair<double, double> range() const {
    return std::minmax({loss_at(-kReach * s_), loss_at((sign_ > 0 ? 1 : 0) + kReach * s_)});
  }

  // What lies between two points goes to those two, such that its mass under both data sets stays the same.
  Distribution on_grid(double step) const {
    const auto [least, most] = range();
    Distribution grid{static_cast<int64_t>(std::floor(least / step))};
    grid.probabilities.resize(
        static_cast<size_t>(static_cast<int64_t>(std::ceil(most / step)) - grid.first + 1));
    const auto loss = [&](size_t i) {
      return static_cast<double>(grid.first + static_cast<int64_t>(i)) * step;
    };
    grid.probabilities[0] = masses(-INFINITY, loss(0)).first;
    for (size_t i = 0; i + 1 < grid.probabilities.size(); ++i) {
      const auto [own, other] = masses(loss(i), loss(i + 1));
      const double weighed = other > 0 ? std::exp(std::log(other) + loss(i)) : 0;
      const double upper = std::clamp((own - weighed) / -std::expm1(-step), 0.0, own);
      grid.probabilities[i] += own - upper;
      grid.probabilities[i + 1] += upper;
    }
    grid.of_infinity = masses(loss(grid.probabilities.size() - 1), INFINITY).first;
    return grid;
  }

 private:
  double loss_at(double output) const {
    const double ratio = (2 * output - 1) / (2 * s_ * s_);
    if (q_ >= 1) return sign_ * ratio;
    return sign_ * (ratio > 0 ? ratio + std::log(q_ + (1 - q_) * std::exp(-ratio))
                              : std::log1p(q_ * std::expm1(ratio)));
  }

  double output_at(double loss) const {
    const double rising = sign_ * loss;
    const double rest = q_ >= 1 ? 0 : (1 - q_) * std::exp(-rising);
    return rest >= 1 ? -INFINITY : 0.5 + s_ * s_ * (rising + std::log1p(-rest) - std::log(q_));
  }

  static double between(double low, double high) {
    return low > 0 ? normal_tail(low) - normal_tail(high) : normal_tail(-high) - normal_tail(-low);
  }

  // The probability of a loss in this span: under the data set that gave the output, and under its neighbour.
  std::pair<double, double> masses(double from, double to) const {
    const auto [low, high] = std::minmax({output_at(from), output_at(to)});
    const double without = between(low / s_, high / s_);
    const double with = (1 - q_) * without + q_ * between((low - 1) / s_, (high - 1) / s_);
    return sign_ > 0 ? std::pair(with, without) : std::pair(without, with);
  }

  double s_;
  double q_;
  double sign_;
};

// One mechanism's distribution, and how often it is composed.
struct Part {
  Distribution once;
  double times = 0;

  // Of the composed loss, in steps.
  double variance() const {
    double mean = 0;
    double square = 0;
    for (auto loss = static_cast<double>(once.first); const double probability : once.probabilities) {
      mean += probability * loss;
      square += probability * loss * loss;
      ++loss;
    }
    return times * std::max(0.0, square - mean * mean);
  }

  double log_moment(double order) const {
    const double peak =
        order * static_cast<double>(once.first + (order > 0 ? std::ssize(once.probabilities) : 0));
    double sum = 0;
    for (auto loss = static_cast<double>(once.first); const double probability : once.probabilities)
      sum += probability * std::exp(order * loss++ - peak);
    return sum > 0 ? times * (peak + std::log(sum)) : INFINITY;
  }
};

// In steps, by Chernoff's bound: the composed loss is beyond it, on the side of `sign`, with negligible
// probability.
double edge_of(const std::vector<Part>& parts, double deviation, double sign) {
  double edge = 0;
  for (const Part& part : parts)
    edge += part.times * sign *
            static_cast<double>(part.once.first + (sign > 0 ? std::ssize(part.once.probabilities) : 0));
  for (int power = -12; power <= 4; power += 2) {
    const double order = std::ldexp(1.0, power) / deviation;
    double exponent = -std::log(kCutMass / 2);
    for (const Part& part : parts) exponent += part.log_moment(sign * order);
    edge = std::min(edge, exponent / order);
  }
  return sign * edge;
}

using Spectrum = std::vector<std::complex<double>>;

// Cooley and Tukey's fast Fourier transform, for a size that is a power of two. `twiddles` has half of the
// roots of unity.
void fft(Spectrum& values, const Spectrum& twiddles) {
  const size_t size = values.size();
  for (size_t i = 1, mirrored = 0; i < size; ++i) {
    size_t bit = size / 2;
    for (; (mirrored & bit) != 0; bit /= 2) mirrored ^= bit;
    mirrored ^= bit;
    if (i < mirrored) std::swap(values[i], values[mirrored]);
  }
  for (size_t half = 1; half < size; half *= 2) {
    for (size_t start = 0; start < size; start += 2 * half) {
      for (size_t i = 0; i < half; ++i) {
        const std::complex<double> rotated = values[start + half + i] * twiddles[i * (size / 2 / half)];
        values[start + half + i] = values[start + i] - rotated;
        values[start + i] += rotated;
      }
    }
  }
}

Distribution composed(const std::vector<Part>& parts, int64_t first, size_t size) {
  Spectrum twiddles(size / 2);
  for (size_t i = 0; i < twiddles.size(); ++i)
    twiddles[i] = std::polar(1.0, -2 * M_PI * static_cast<double>(i) / static_cast<double>(size));
  const auto index_of = [&](int64_t steps) { return static_cast<size_t>(steps) % size; };
  Distribution all{first, std::vector<double>(size), kCutMass};
  Spectrum product(size, 1.0);
  for (const Part& part : parts) {
    Spectrum values(size);
    for (int64_t steps = part.once.first; const double probability : part.once.probabilities)
      values[index_of(steps++)] += probability;
    fft(values, twiddles);
    for (size_t i = 0; i < size; ++i) {
      const double strength = std::pow(std::norm(values[i]), part.times / 2);
      product[i] *= strength > 0 ? std::polar(strength, part.times * std::arg(values[i])) : 0;
    }
    all.of_infinity += part.times * part.once.of_infinity;
  }
  fft(product, twiddles);  // the inverse, read backwards
  for (size_t i = 0; i < size; ++i)
    all.probabilities[i] =
        std::max(0.0, product[index_of(-first - static_cast<int64_t>(i))].real()) / static_cast<double>(size);
  return all;
}

// Delta at epsilon is the expectation of 1 - e^(epsilon - loss), where that is positive.
double epsilon_in(const Distribution& all, double step, double delta) {
  if (all.of_infinity > delta) return INFINITY;
  double above = all.of_infinity;
  double weighed = 0;  // of the probabilities above, each times e^(this loss - its loss)
  double loss = 0;
  for (size_t i = all.probabilities.size(); i-- > 0;) {
    loss = static_cast<double>(all.first + static_cast<int64_t>(i)) * step;
    weighed *= std::exp(-step);
    if (above - weighed > delta) break;
    above += all.probabilities[i];
    weighed += all.probabilities[i];
  }
  return std::max(0.0, loss + std::log((above - delta) / weighed));
}

}  // namespace

double composed_epsilon(std::span<const Mechanism> mechanisms, Neighbour neighbour, double delta) {
  double step = kFinestStep;
  double times = 0;
  for (const Mechanism& mechanism : mechanisms) {
    const auto [least, most] = SampledGaussian(mechanism, neighbour).range();
    while ((most - least) / step > 4 * kUsualPoints) step *= 2;
    times += mechanism.times;
  }
  while (true) {
    std::vector<Part> parts;
    double variance = 1;
    for (const Mechanism& mechanism : mechanisms) {
      parts.push_back({SampledGaussian(mechanism, neighbour).on_grid(step), mechanism.times});
      variance += parts.back().variance();
    }
    const double least = std::floor(edge_of(parts, std::sqrt(variance), -1));
    const double points = std::ceil(edge_of(parts, std::sqrt(variance), 1)) - least + 2;
    // A coarser grid is quicker, and harmless while a step is small beside one mechanism's spread of loss.
    const double harmless = std::sqrt(variance / times) / 16;
    const double coarser = std::max(points / kMaxPoints, std::min(points / kUsualPoints, harmless));
    if (coarser < 2)
      return epsilon_in(
          composed(parts, static_cast<int64_t>(least), std::bit_ceil(static_cast<size_t>(points))), step,
          delta);
    step *= static_cast<double>(std::bit_floor(static_cast<uint64_t>(coarser)));
  }
}

}  // namespace redpoll
