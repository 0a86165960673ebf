#include "engine/runtime/optimizer.h"

#include <cmath>

namespace redpoll {
namespace {

Status check_not_negative(std::string_view name, double value) {
  if (std::isfinite(value) && value >= 0) return {};
  return invalid(name, " must be a finite number that is not negative, but is ", value);
}

Status check_decay_rate(std::string_view name, double value) {
  if (value >= 0 && value < 1) return {};
  return invalid(name, " must be at least 0 and below 1, but is ", value);
}

Status check_rule(const Sgd& sgd) {
  RP_TRY(check_not_negative("the learning rate", sgd.learning_rate));
  RP_TRY(check_not_negative("momentum", sgd.momentum));
  RP_TRY(check_not_negative("weight_decay", sgd.weight_decay));
  if (!std::isfinite(sgd.dampening)) return invalid("dampening must be finite, but is ", sgd.dampening);
  if (sgd.nesterov && (sgd.momentum == 0 || sgd.dampening != 0)) {
    return invalid("nesterov needs a momentum above 0 and no dampening");
  }
  return {};
}

Status check_rule(const Adam& adam) {
  RP_TRY(check_not_negative("the learning rate", adam.learning_rate));
  RP_TRY(check_decay_rate("beta1", adam.beta1));
  RP_TRY(check_decay_rate("beta2", adam.beta2));
  RP_TRY(check_not_negative("epsilon", adam.epsilon));
  return check_not_negative("weight_decay", adam.weight_decay);
}

}  // namespace

Status validate(const Optimizer& optimizer) {
  RP_TRY(std::visit([](const auto& rule) { return check_rule(rule); }, optimizer.rule));
  RP_TRY(check_not_negative("proximal_mu", optimizer.proximal_mu));
  return check_not_negative("max_gradient_norm", optimizer.max_gradient_norm);
}

}  // namespace redpoll
