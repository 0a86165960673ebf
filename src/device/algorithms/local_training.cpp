#include "device/algorithms/local_training.h"

namespace redpoll {

OptionList options_of(LocalTraining& local) {
  Batching& batching = local.batching;
  OptionList options = {
      {"epochs", IntegerField{&local.epochs, 1, 1'000'000}, {}, "Passes over the examples"},
      {"batch_size", IntegerField{&batching.batch_size, 1, kBillion}, {}, "Examples in a step"},
      {"shuffle", FlagField{&batching.shuffle}, {}, "Take the examples in a new order in each epoch"},
      {"drop_last", FlagField{&batching.drop_last}, {}, "Leave out a last batch that is short"},
      {"proximal_mu", NumberField{&local.proximal_mu, kNonNegative}, {}, "FedProx's pull to the start"},
      {"precision", ChoiceField(&local.precision), {}, "Integer products with a reduced base, or floats"},
  };
  append_options(options, "", options_of(local.optimizer));
  return options;
}

Tree::Table write_options(LocalTraining local) {
  local.optimizer.learning_rate = local.optimizer.rate();
  local.optimizer.weight_decay = local.optimizer.decay();
  Tree::Table options = write_options(options_of(local));
  // A device that does not know the option can still take the jobs that leave it alone.
  if (local.precision == Precision::kMixed)
    std::erase_if(options, [](const auto& one) { return one.first == "precision"; });
  return options;
}

Status read_options(LocalTraining& local, const Tree& table) {
  RP_TRY(read_options(options_of(local), table));
  return validate(local.optimizer);
}

}  // namespace redpoll
