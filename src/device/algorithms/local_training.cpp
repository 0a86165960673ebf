#include "device/algorithms/local_training.h"

#include "device/algorithms/statistics.h"

namespace redpoll {

OptionList options_of(LocalTraining& local) {
  Batching& batching = local.batching;
  OptionList options = {
      {"epochs", IntegerField{&local.epochs, 1, 1'000'000}, {}, "Passes over the examples"},
      {"steps", IntegerField{&local.steps, 1, kBillion}, {}, "A fixed number of steps, in place of epochs"},
      {"batch_size", IntegerField{&batching.batch_size, 1, kBillion}, {}, "Examples in a step"},
      {"shuffle", FlagField{&batching.shuffle}, {}, "Take the examples in a new order in each epoch"},
      {"drop_last", FlagField{&batching.drop_last}, {}, "Leave out a last batch that is short"},
      {"proximal_mu", NumberField{&local.proximal_mu, kNonNegative}, {}, "FedProx's pull to the start"},
      {"precision", ChoiceField(&local.precision), {}, "Integer products with a reduced base, or floats"},
  };
  append_options(options, "", options_of(local.optimizer));
  return options;
}

OptionList job_options_of(LocalTraining& local) {
  const Condition of_statistics{"procedure", {"statistics"}};
  StatisticsTerms& statistics = local.statistics;
  return {{"procedure", ChoiceField(&local.procedure)},
          {"ditto_lambda", NumberField{&local.ditto_lambda, kNonNegative}, Condition{"procedure", {"ditto"}}},
          {"statistics_bins", IntegerField{&statistics.bins, 1, kMaxBins}, of_statistics},
          {"statistics_weight_cap", IntegerField{&statistics.weight_cap, 1, kBillion}, of_statistics},
          {"statistics_norm", NumberField{&statistics.norm, positive_up_to(kBillion)}, of_statistics},
          {"strategy", TextField{&local.strategy}}};
}

Tree::Table write_job_options(LocalTraining local) {
  if (!local.strategy.empty()) return {{"strategy", local.strategy}};
  if (local.procedure == Procedure::kPlain) return {};
  OptionList options = job_options_of(local);
  options.pop_back();
  return write_options(options);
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
