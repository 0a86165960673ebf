#include "host/privacy/blt_fit.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace redpoll {
namespace {

// The search is over the decays of C and those of C⁻¹, which is a BLT too, as in section 4 of McMahan et al.
// A point has 1 − decay for each, in rising order, with those of C at the even places. That they alternate
// makes every scale of C positive.
using Gaps = std::vector<double>;

// The scale that goes with the decay at `place`, by partial fractions.
double scale_at(const Gaps& gaps, size_t place) {
  double scale = 1;
  for (size_t other = 0; other < gaps.size(); ++other) {
    if (other == place) continue;
    const double apart = gaps[other] - gaps[place];
    scale = other % 2 == place % 2 ? scale / apart : scale * apart;
  }
  return scale;
}

Blt blt_at(const Gaps& gaps, int64_t block) {
  Blt blt{.block = block};
  for (size_t place = 0; place < gaps.size(); place += 2) {
    blt.decays.push_back(kBltOne - static_cast<int64_t>(gaps[place] * kBltOne));
    blt.scales.push_back(static_cast<int64_t>(scale_at(gaps, place) * kBltOne));
  }
  return blt;
}

// `prefix_noise`, squared, in closed form. After t more rounds, the running sum still holds Σ share · ratio^t
// of a round's z.
double squared_prefix_noise(const Gaps& gaps, int64_t rounds) {
  std::vector<std::pair<double, double>> terms{{1, 1}};  // share and ratio
  for (size_t place = 1; place < gaps.size(); place += 2) {
    terms.emplace_back(-scale_at(gaps, place) / gaps[place], 1 - gaps[place]);
    terms.front().first -= terms.back().first;
  }
  double total = 0;
  for (size_t i = 0; i < terms.size(); ++i) {
    for (size_t j = 0; j <= i; ++j) {
      total += (i == j ? 1 : 2) * terms[i].first * terms[j].first *
               geometric_series(terms[i].second * terms[j].second, rounds).sum_of_sums;
    }
  }
  return total / static_cast<double>(rounds);
}

// The pattern search of Hooke and Jeeves, whose steps here are factors.
class Search {
 public:
  Search(int64_t rounds, Participation limits) : rounds_(rounds), limits_(limits) {}

  Gaps best_of(size_t buffers) const {
    constexpr double kFinestStep = 1.002;
    constexpr int kMaxMoves = 300;
    Point best = point_at(first_gaps(buffers));
    int moves = 0;
    for (double step = 2; step > kFinestStep; step = std::sqrt(step)) {
      for (Point next = explore(best, step); is_better(next, best) && moves++ < kMaxMoves;) {
        Gaps onwards = next.gaps;
        for (size_t i = 0; i < onwards.size(); ++i) onwards[i] *= next.gaps[i] / best.gaps[i];
        best = std::move(next);
        next = explore(point_at(std::move(onwards)), step);
        if (!is_better(next, best)) next = explore(best, step);
      }
    }
    return best.gaps;
  }

 private:
  struct Point {
    Gaps gaps;
    double loss = INFINITY;  // the variance in the running sum at a fixed epsilon, up to a factor
  };

  static bool is_better(const Point& one, const Point& other) { return one.loss < other.loss * (1 - 1e-6); }

  // A geometric progression from about 1 / rounds to about 1/2.
  Gaps first_gaps(size_t buffers) const {
    Gaps gaps(2 * buffers);
    for (double ratio = 1.25;; ratio *= 1.25) {
      gaps.back() = 0.6;
      for (size_t i = gaps.size() - 1; i > 0; --i) gaps[i - 1] = gaps[i] / ratio;
      if (gaps.front() * static_cast<double>(rounds_) < 1) return gaps;
    }
  }

  Point point_at(Gaps gaps) const {
    constexpr double kLeastGap = 1e-9;
    constexpr double kMargin = 1.001;  // keeps the partial fractions accurate
    const auto are_too_near = [](double low, double high) { return low * kMargin > high; };
    if (gaps.front() < kLeastGap || are_too_near(gaps.back(), 1) ||
        std::ranges::adjacent_find(gaps, are_too_near) != gaps.end())
      return {std::move(gaps)};
    const double loss =
        squared_prefix_noise(gaps, rounds_) * squared_sensitivity(blt_at(gaps, rounds_), rounds_, limits_);
    return {std::move(gaps), loss};
  }

  Point explore(Point point, double step) const {
    for (size_t i = 0; i < point.gaps.size(); ++i) {
      for (const double factor : {step, 1 / step}) {
        Gaps moved = point.gaps;
        moved[i] *= factor;
        Point next = point_at(std::move(moved));
        if (next.loss >= point.loss) continue;
        point = std::move(next);
        break;
      }
    }
    return point;
  }

  int64_t rounds_;
  Participation limits_;
};

}  // namespace

Blt fit_blt(int64_t rounds, Participation limits) {
  // A step of the search takes time for each participation, so one with more is fitted to its first rounds.
  constexpr int64_t kMaxFitted = 256;
  constexpr double kNearEnough = 1.01;
  const int64_t fitted =
      max_participations_in(rounds, limits) > kMaxFitted ? kMaxFitted * limits.separation : rounds;
  const Search search(fitted, limits);
  std::vector<Blt> fits{{.block = rounds}};
  std::vector<double> noises;
  for (size_t buffers = 1; buffers <= kMaxBltBuffers; ++buffers) {
    Blt fit = blt_at(search.best_of(buffers), rounds);
    if (check_blt(fit).ok()) fits.push_back(std::move(fit));
  }
  noises.reserve(fits.size());
  for (const Blt& fit : fits)
    noises.push_back(prefix_noise(fit, rounds) * std::sqrt(squared_sensitivity(fit, rounds, limits)));
  const double enough = kNearEnough * std::ranges::min(noises);
  const auto first = std::ranges::find_if(noises, [&](double noise) { return noise <= enough; });
  return fits[static_cast<size_t>(first - noises.begin())];
}

double prefix_noise(const Blt& blt, int64_t rounds) {
  // The response to the first z of a block. Each later z has the same, with a delay.
  std::vector<double> buffers(blt.decays.size());
  double left = 0;  // of that z in the running sum
  double variance = 0;
  double total = 0;
  for (int64_t round = 0; round < rounds; ++round) {
    double noise = 0;
    if (round % blt.block == 0) {
      std::ranges::fill(buffers, 0);
      left = 0;
      noise = 1;
    }
    for (const double buffer : buffers) noise -= buffer;
    for (size_t i = 0; i < buffers.size(); ++i) {
      buffers[i] =
          (static_cast<double>(blt.decays[i]) * buffers[i] + static_cast<double>(blt.scales[i]) * noise) /
          kBltOne;
    }
    left += noise;
    variance += left * left;
    total += variance;
  }
  return std::sqrt(total / static_cast<double>(rounds));
}

}  // namespace redpoll
