#include "device/components/settings.h"

#include <algorithm>

namespace redpoll::sdk {
namespace {

struct Spelling {
  std::string_view option;
  std::string_view argument;
};

// The argument `optimizer` names a component.
constexpr Spelling kSpellings[] = {
    {"epochs", "epoch"}, {"learning_rate", "lr"}, {"optimizer", "optimizer_name"}};

std::string_view argument_for(std::string_view option) {
  const auto* found = std::ranges::find(kSpellings, option, &Spelling::option);
  return found != std::end(kSpellings) ? found->argument : option;
}

Status read_one(const OptionList& options, std::string_view option, const Tree& from, std::string_view key) {
  const Tree* given = from.find_non_null(key);
  if (given == nullptr) return {};
  const Status status = set_field(find_option(options, option)->field, *given);
  return status.ok() ? status : invalid(quote(key), " ", status.error().message);
}

// Settings stay as they are within a family of optimisers. An argument that is left out means no weight
// decay.
Status change_rule(const Tree& arguments, Optimizer& optimizer) {
  Optimizer fresh{
      .rule = optimizer.rule, .weight_decay = 0, .max_gradient_norm = optimizer.max_gradient_norm};
  RP_TRY(read_one(options_of(fresh), "optimizer", arguments, argument_for("optimizer")));
  optimizer.weight_decay = optimizer.decay();
  if (fresh.is_sgd() != optimizer.is_sgd()) optimizer = fresh;
  return {};
}

// Reads the arguments that are training options, and passes over the others.
Status read_arguments(const Tree& arguments, LocalTraining& local) {
  RP_TRY(change_rule(arguments, local.optimizer));
  const OptionList options = options_of(local);
  for (const Option& option : options)
    RP_TRY(read_one(options, option.name, arguments, argument_for(option.name)));
  RP_TRY(read_one(options, "epsilon", arguments, "eps"));
  if (arguments.find("betas") == nullptr) return {};
  const auto* betas = arguments.find_as<Tree::List>("betas");
  if (betas == nullptr || betas->size() != 2) return invalid("'betas' should be two numbers");
  RP_TRY(set_option(options, "beta1", betas->front()));
  return set_option(options, "beta2", betas->back());
}

}  // namespace

// FLARE's phones fail on a component type that they lack, such as an optimiser, but pass over arguments that
// they do not know. So every option is an argument of the trainer.
Tree::Table trainer_arguments(const LocalTraining& local) {
  LocalTraining unchanged{.optimizer = {.weight_decay = 0}};
  const OptionList defaults = options_of(unchanged);
  Tree::Table arguments;
  for (auto& [name, value] : write_options(local)) {
    // The defaults of these two differ on FLARE's phones.
    const bool is_needed = name == "epochs" || name == "batch_size";
    if (is_needed || to_json(value) != to_json(field_value(find_option(defaults, name)->field)))
      arguments.emplace_back(argument_for(name), std::move(value));
  }
  return arguments;
}

Result<Optimizer> optimizer_from_arguments(OptimizerRule rule, const Tree& arguments) {
  LocalTraining local{.optimizer = {.rule = rule}};
  const OptionList options = options_of(local.optimizer);
  OptionList known;  // for their names only
  for (const Option& option : options) {
    // The type has chosen the rule, and clipping is an argument of the trainer.
    if (has_effect(option, options) && option.name != "optimizer" && option.name != "max_gradient_norm")
      known.push_back({std::string(argument_for(option.name))});
  }
  if (rule != OptimizerRule::kSgd) known.insert(known.end(), {{"betas"}, {"eps"}});
  for (const auto& argument : RP_TRY(arguments.table())) RP_TRY(set_option(known, argument.first, Tree()));
  RP_TRY(read_arguments(arguments, local));
  RP_TRY(validate(local.optimizer));
  return local.optimizer;
}

Result<LocalTraining> settings_for(const Tree& arguments, const OptimizerChoice* choice, const Dxo& task,
                                   const std::optional<LocalTraining>& job) {
  LocalTraining local = job.value_or(LocalTraining());
  if (choice != nullptr) {
    const double max_gradient_norm = local.optimizer.max_gradient_norm;
    local.optimizer = choice->optimizer;
    local.optimizer.max_gradient_norm = max_gradient_norm;
  }
  RP_TRY(read_arguments(arguments, local));
  // FLARE's phones look in the meta itself, and its Python trainer in the data's `params`.
  const OptionList options = options_of(local);
  for (const Tree* parameters : {&task.meta, task.data.find("params"), task.meta.find("params")}) {
    if (parameters == nullptr) continue;
    for (const auto& [option, key] :
         {Spelling{"learning_rate", "learning_rate"}, {"batch_size", "batch_size"}, {"epochs", "num_epochs"}})
      RP_TRY(read_one(options, option, *parameters, key).within("the task"));
  }
  RP_TRY(validate(local.optimizer));
  return local;
}

}  // namespace redpoll::sdk
