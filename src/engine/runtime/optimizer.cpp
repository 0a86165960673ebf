#include "engine/runtime/optimizer.h"

namespace redpoll {

OptionList options_of(Optimizer& optimizer) {
  const Condition with_sgd{"optimizer", {"sgd"}};
  const Condition with_adam{"optimizer", {"adam", "adamw"}};
  return {
      {"optimizer", ChoiceField(&optimizer.rule), {}, "sgd, adam or adamw"},
      {"learning_rate", NumberField{&optimizer.learning_rate, kNonNegative}, {}, "The size of a step"},
      {"weight_decay", NumberField{&optimizer.weight_decay, kNonNegative}, {}, "A pull towards zero"},
      {"momentum", NumberField{&optimizer.momentum, kUnitInterval}, with_sgd, "The decay of the velocity"},
      {"dampening", NumberField{&optimizer.dampening, kUnitInterval}, with_sgd, "Dampens momentum"},
      {"nesterov", FlagField{&optimizer.nesterov}, with_sgd, "Use Nesterov's momentum"},
      {"beta1", NumberField{&optimizer.beta1, kBelowOne}, with_adam, "The decay of the first moment"},
      {"beta2", NumberField{&optimizer.beta2, kBelowOne}, with_adam, "The decay of the second moment"},
      {"epsilon", NumberField{&optimizer.epsilon, kNonNegative}, with_adam, "Added to the denominator"},
      {"amsgrad", FlagField{&optimizer.amsgrad}, with_adam, "Divide by the largest second moment so far"},
      {"max_gradient_norm", NumberField{&optimizer.max_gradient_norm, kNonNegative}, {}, "Clips gradients"},
  };
}

Status validate(Optimizer optimizer) {
  const OptionList options = options_of(optimizer);
  RP_TRY(read_options(options, write_options(options)));
  if (optimizer.is_sgd() && optimizer.nesterov && (optimizer.momentum == 0 || optimizer.dampening != 0))
    return invalid("nesterov needs a momentum above 0 and no dampening");
  return {};
}

}  // namespace redpoll
