#include "host/simulator/audit/attack.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "device/update/clipping.h"

namespace redpoll {
namespace {

// Row i has the first i + 1 numbers of that row of a matrix.
using Triangle = std::vector<std::vector<double>>;

Status unless_cancelled(const std::function<bool()>& cancelled) {
  return cancelled && cancelled() ? Error{ErrorKind::kCancelled, "interrupted"} : Status();
}

double dot(std::span<const float> a, std::span<const float> b) {
  constexpr size_t kLanes = 16;  // independent sums, so that the compiler can vectorise them
  std::array<float, kLanes> sums{};
  size_t i = 0;
  for (; i + kLanes <= a.size(); i += kLanes) {
#pragma GCC unroll 16
    for (size_t lane = 0; lane < kLanes; ++lane) sums[lane] += a[i + lane] * b[i + lane];
  }
  for (; i < a.size(); ++i) sums[0] += a[i] * b[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

// YYᵀ, from a few columns at a time, which stay in cache and keep the sums of floats short.
Result<Triangle> gram_matrix(const Releases& releases, const std::function<bool()>& cancelled) {
  constexpr size_t kColumns = 512;
  Triangle gram;
  for (size_t i = 0; i < releases.size(); ++i) gram.emplace_back(i + 1);
  const size_t width = releases[0].size();
  for (size_t start = 0; start < width; start += kColumns) {
    const auto part = [&](size_t row) {
      return std::span(releases[row]).subspan(start, std::min(kColumns, width - start));
    };
    for (size_t i = 0; i < releases.size(); ++i) {
      RP_TRY(unless_cancelled(cancelled));
      for (size_t j = 0; j <= i; ++j) gram[i][j] += dot(part(i), part(j));
    }
  }
  return gram;
}

// Cholesky's L, with LLᵀ the matrix plus a ridge. The ridge is well above the rounding of floats, so that
// releases may be dependent, as when noise is used twice.
Result<Triangle> cholesky(Triangle matrix, const std::function<bool()>& cancelled) {
  constexpr double kRidge = 1e-5;
  for (size_t i = 0; i < matrix.size(); ++i) {
    RP_TRY(unless_cancelled(cancelled));
    std::vector<double>& row = matrix[i];
    const double ridge = row[i] > 0 ? kRidge * row[i] : 1;
    for (size_t j = 0; j <= i; ++j) {
      const std::vector<double>& other = matrix[j];
      const double rest = row[j] - std::transform_reduce(other.begin(), other.end() - 1, row.begin(), 0.0);
      row[j] = j < i ? rest / other[j] : std::sqrt(std::max(rest, 0.0) + ridge);
    }
  }
  return matrix;
}

// (LLᵀ)⁻¹p
std::vector<double> weights_of_releases(const Triangle& factor, const Appearances& appearances) {
  std::vector<double> x(factor.size());
  for (const size_t release : appearances) ++x[release];
  for (size_t i = 0; i < x.size(); ++i) {
    const std::vector<double>& row = factor[i];
    x[i] = (x[i] - std::transform_reduce(row.begin(), row.end() - 1, x.begin(), 0.0)) / row[i];
  }
  for (size_t i = x.size(); i-- > 0;) {
    x[i] /= factor[i][i];
    for (size_t j = 0; j < i; ++j) x[j] -= factor[i][j] * x[i];
  }
  return x;
}

// Yᵀ weights, at any scale.
std::vector<float> combined(const Releases& releases, const std::vector<double>& weights) {
  const double norm = norm_of(weights);
  std::vector<float> sum(releases[0].size());
  for (size_t row = 0; row < releases.size(); ++row) {
    const auto weight = static_cast<float>(weights[row] / norm);
    std::ranges::transform(sum, releases[row], sum.begin(), [=](float a, float b) { return a + weight * b; });
  }
  return sum;
}

}  // namespace

void remove_known(std::vector<float>& release, const std::vector<float>& known) {
  const double square = dot(known, known);
  if (square == 0) return;
  const auto scale = static_cast<float>(dot(release, known) / square);
  std::ranges::transform(release, known, release.begin(), [=](float a, float b) { return a - scale * b; });
}

Result<std::vector<double>> canary_scores(const Releases& releases, std::span<const Appearances> canaries,
                                          const CanaryDirections& directions,
                                          const std::function<bool()>& cancelled) {
  const Triangle factor = RP_TRY(cholesky(RP_TRY(gram_matrix(releases, cancelled)), cancelled));
  std::map<Appearances, std::vector<size_t>> cohorts;
  for (size_t canary = 0; canary < canaries.size(); ++canary) {
    if (!canaries[canary].empty()) cohorts[canaries[canary]].push_back(canary);
  }
  std::vector<double> scores(canaries.size());
  for (const auto& [appearances, cohort] : cohorts) {
    RP_TRY(unless_cancelled(cancelled));
    const std::vector<float> filtered = combined(releases, weights_of_releases(factor, appearances));
    const double norm = norm_of(filtered);
    if (!std::isfinite(norm)) return invalid("the model's changes are too large to be measured");
    if (norm == 0) continue;
    for (const size_t canary : cohort)
      scores[canary] = dot(directions.signs_of(static_cast<int64_t>(canary)), filtered) / norm;
  }
  return scores;
}

}  // namespace redpoll
