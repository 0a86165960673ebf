// The server's step: FedAvg (McMahan et al., 2017), FedAvgM (Hsu, Qi and Brown, 2019), and FedAdam, FedYogi
// and FedAdagrad (Reddi et al., 2021). Buffers are averaged, whatever the optimiser.
#include <algorithm>
#include <cmath>

#include "device/algorithms/algorithm.h"

namespace redpoll {
namespace {

// Averages the buffers, and adds `step(i, mean change)` to each trainable number, where `i` is its index.
template <class Step>
void move_weights(ServerRound& round, Step step) {
  round.weights = apply_totals(std::move(round.weights), round.totals, round.layout, 0);
  const double scale = round.scale / round.totals.weight;
  for (size_t index = 0; index < round.layout.parts.size(); ++index) {
    const UpdatePart& part = round.layout.parts[index];
    if (part.kind != PartKind::kDifference) continue;
    Tensor& stored = round.weights[index].tensor;
    const DType dtype = stored.dtype();
    Tensor moved = dtype == DType::kFloat32 ? std::move(stored) : Tensor(stored.view(), DType::kFloat32);
    for (size_t i = part.offset; float& number : moved.as<float>()) {
      number = static_cast<float>(number + step(i, round.totals.differences[i] * scale));
      ++i;
    }
    stored = dtype == DType::kFloat32 ? std::move(moved) : Tensor(moved.view(), dtype);
  }
}

Status step_with_momentum(const ServerOptimizer& optimizer, ServerRound& round) {
  const std::span<float> velocity = round.state[0];
  move_weights(round, [&](size_t i, double mean) {
    velocity[i] = static_cast<float>(optimizer.momentum * velocity[i] + mean);
    return optimizer.learning_rate * velocity[i];
  });
  return {};
}

double next_second_moment(const ServerOptimizer& optimizer, double second, double square) {
  const double beta2 = optimizer.beta2;
  if (optimizer.rule == ServerRule::kAdam) return beta2 * second + (1 - beta2) * square;
  if (optimizer.rule == ServerRule::kYogi)
    return second - (1 - beta2) * square * (second > square ? 1 : second < square ? -1 : 0);
  return second + square;
}

// Algorithm 2 of Reddi et al. It corrects no bias.
Status step_adaptively(const ServerOptimizer& optimizer, ServerRound& round) {
  const std::span<float> firsts = round.state[0];
  const std::span<float> seconds = round.state[1];
  move_weights(round, [&](size_t i, double mean) {
    const double second = next_second_moment(optimizer, seconds[i], mean * mean);
    seconds[i] = static_cast<float>(std::min(second, kLargestFloat));
    firsts[i] = static_cast<float>(optimizer.beta1 * firsts[i] + (1 - optimizer.beta1) * mean);
    return optimizer.learning_rate * firsts[i] / (std::sqrt(second) + optimizer.epsilon);
  });
  return {};
}

}  // namespace

Status AverageStep::operator()(ServerRound& round) const {
  round.weights =
      apply_totals(std::move(round.weights), round.totals, round.layout, learning_rate * round.scale);
  return {};
}

OptionList options_of(ServerOptimizer& optimizer) {
  const Condition with_sgd{"server_optimizer", {"sgd"}};
  const Condition with_adaptive{"server_optimizer", {"adam", "yogi", "adagrad"}};
  const Condition with_second_decay{"server_optimizer", {"adam", "yogi"}};
  return {{"server_optimizer", ChoiceField(&optimizer.rule)},
          {"server_learning_rate", NumberField{&optimizer.learning_rate, positive_up_to(1000)}},
          {"server_momentum", NumberField{&optimizer.momentum, kBelowOne}, with_sgd},
          {"server_beta1", NumberField{&optimizer.beta1, kBelowOne}, with_adaptive},
          {"server_beta2", NumberField{&optimizer.beta2, kBelowOne}, with_second_decay},
          {"server_epsilon", NumberField{&optimizer.epsilon, {1e-15, 1000}}, with_adaptive}};
}

ServerOptimizer default_server_optimizer(ServerRule rule) {
  ServerOptimizer optimizer{.rule = rule};
  // An adaptive step is about as long as its rate, whatever the update.
  if (rule != ServerRule::kSgd) optimizer.learning_rate = 0.01;
  if (rule == ServerRule::kAdagrad) optimizer.beta1 = 0;
  return optimizer;
}

void add_server_optimizer(Algorithm& algorithm, const ServerOptimizer& optimizer) {
  if (optimizer.rule != ServerRule::kSgd) {
    const auto least_second = static_cast<float>(optimizer.epsilon * optimizer.epsilon);
    algorithm.server_state = {{.name = "first moment"}, {.name = "second moment", .initial = least_second}};
    algorithm.server_step = [=](ServerRound& round) { return step_adaptively(optimizer, round); };
  } else if (optimizer.momentum != 0) {
    algorithm.server_state = {{.name = "velocity"}};
    algorithm.server_step = [=](ServerRound& round) { return step_with_momentum(optimizer, round); };
  } else {
    algorithm.server_step = AverageStep{optimizer.learning_rate};
  }
}

}  // namespace redpoll
