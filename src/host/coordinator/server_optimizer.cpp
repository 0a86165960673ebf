#include "host/coordinator/server_optimizer.h"

#include <algorithm>
#include <cmath>
#include <limits>

namespace redpoll {
namespace {

// Adds `step(i, mean)` to each trainable number, where `i` is its place among all of them.
template <class Step>
void move_weights(const UpdateLayout& layout, const UpdateTotals& totals, double freshness,
                  NamedTensors& weights, Step step) {
  const double scale = freshness / totals.weight;
  for (size_t index = 0; index < layout.parts.size(); ++index) {
    const UpdatePart& part = layout.parts[index];
    if (part.kind != PartKind::kDifference) continue;
    Tensor& stored = weights[index].tensor;
    Tensor moved(stored.view(), DType::kFloat32);
    for (size_t i = part.offset; float& number : moved.as<float>()) {
      number = static_cast<float>(number + step(i, totals.differences[i] * scale));
      ++i;
    }
    stored = Tensor(moved.view(), stored.dtype());
  }
}

}  // namespace

ServerStep server_step(const FederationSettings& settings, const UpdateLayout& layout, NamedTensors weights,
                       Moments moments, const UpdateTotals& totals, double freshness) {
  const double rate = settings.server_learning_rate;
  const std::string& rule = settings.server_optimizer;
  if (rule == "sgd" && settings.server_momentum == 0)
    return {apply_totals(std::move(weights), totals, layout, rate * freshness)};

  weights = apply_totals(std::move(weights), totals, layout, 0);
  const size_t count = layout.differences;
  if (rule == "sgd") {  // FedAvgM: Hsu, Qi and Brown, 2019
    moments.resize(count);
    move_weights(layout, totals, freshness, weights, [&](size_t i, double mean) {
      return rate * (moments[i] = static_cast<float>(settings.server_momentum * moments[i] + mean));
    });
    return {std::move(weights), std::move(moments)};
  }

  // Algorithm 2 of Reddi et al., "Adaptive Federated Optimization", 2021. It corrects no bias.
  const double tau = settings.server_epsilon;
  const double beta1 = settings.server_beta1;
  const double beta2 = settings.server_beta2;
  const bool is_adam = rule == "adam";
  const bool is_yogi = rule == "yogi";
  if (moments.empty()) moments.resize(count);
  moments.resize(2 * count, static_cast<float>(tau * tau));
  move_weights(layout, totals, freshness, weights, [&](size_t i, double mean) {
    const double square = mean * mean;
    double second = moments[count + i];
    if (is_adam) {
      second = beta2 * second + (1 - beta2) * square;
    } else if (is_yogi) {
      second -= (1 - beta2) * square * (second > square ? 1 : second < square ? -1 : 0);
    } else {
      second += square;
    }
    moments[count + i] = static_cast<float>(std::min<double>(second, std::numeric_limits<float>::max()));
    moments[i] = static_cast<float>(beta1 * moments[i] + (1 - beta1) * mean);
    return rate * moments[i] / (std::sqrt(second) + tau);
  });
  return {std::move(weights), std::move(moments)};
}

}  // namespace redpoll
