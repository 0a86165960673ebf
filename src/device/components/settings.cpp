#include "device/components/settings.h"

#include "device/protocol/fields.h"

namespace redpoll::sdk {
namespace {

using protocol::FieldReader;

Status read_arguments(const Tree& arguments, LocalTraining& local) {
  FieldReader fields(arguments);
  fields.optional("epoch", local.epochs);
  fields.optional("batch_size", local.batching.batch_size);
  fields.optional("shuffle", local.batching.shuffle);
  fields.optional("drop_last", local.batching.drop_last);
  std::string rule;
  fields.optional("optimizer_name", rule);
  RP_TRY(fields.status());
  if (!rule.empty()) RP_TRY(choose_rule(rule, local.optimizer));
  return read_optimizer(arguments, local.optimizer);
}

Status read_parameters(const Tree& parameters, LocalTraining& local) {
  FieldReader fields(parameters);
  fields.optional("learning_rate", learning_rate_of(local.optimizer));
  fields.optional("batch_size", local.batching.batch_size);
  fields.optional("num_epochs", local.epochs);
  return fields.status().within("the task");
}

}  // namespace

double& learning_rate_of(Optimizer& optimizer) {
  return std::visit([](auto& rule) -> double& { return rule.learning_rate; }, optimizer.rule);
}

Status choose_rule(std::string_view name, Optimizer& optimizer) {
  if (name == "sgd") {
    if (!std::holds_alternative<Sgd>(optimizer.rule)) optimizer.rule = Sgd();
    return {};
  }
  if (name != "adam" && name != "adamw") return unsupported("there is no optimizer ", quote(name));
  if (!std::holds_alternative<Adam>(optimizer.rule)) optimizer.rule = Adam();
  std::get_if<Adam>(&optimizer.rule)->decoupled_weight_decay = name == "adamw";
  return {};
}

Status read_optimizer(const Tree& arguments, Optimizer& optimizer) {
  FieldReader fields(arguments);
  fields.optional("lr", learning_rate_of(optimizer));
  fields.optional("proximal_mu", optimizer.proximal_mu);
  fields.optional("max_gradient_norm", optimizer.max_gradient_norm);
  if (auto* sgd = std::get_if<Sgd>(&optimizer.rule)) {
    fields.optional("momentum", sgd->momentum);
    fields.optional("dampening", sgd->dampening);
    fields.optional("weight_decay", sgd->weight_decay);
    fields.optional("nesterov", sgd->nesterov);
  } else if (auto* adam = std::get_if<Adam>(&optimizer.rule)) {
    fields.optional("beta1", adam->beta1);
    fields.optional("beta2", adam->beta2);
    fields.optional("epsilon", adam->epsilon);
    fields.optional("eps", adam->epsilon);
    fields.optional("weight_decay", adam->weight_decay);
    fields.optional("amsgrad", adam->amsgrad);
    if (arguments.find("betas") != nullptr) {
      const auto* betas = arguments.find_as<Tree::List>("betas");
      if (betas == nullptr || betas->size() != 2 || !betas->front().number() || !betas->back().number())
        return invalid("'betas' should be two numbers");
      adam->beta1 = *betas->front().number();
      adam->beta2 = *betas->back().number();
    }
  }
  return fields.status();
}

Result<LocalTraining> settings_for(const Tree& arguments, const OptimizerChoice* choice, const Dxo& task,
                                   const std::optional<LocalTraining>& job) {
  LocalTraining local = job.value_or(LocalTraining());
  if (choice != nullptr) local.optimizer.rule = choice->optimizer.rule;
  RP_TRY(read_arguments(arguments, local));
  // FLARE's phones look in the meta itself, and its Python trainer in the data's `params`.
  for (const Tree* parameters : {&task.meta, task.data.find("params"), task.meta.find("params")}) {
    if (parameters != nullptr) RP_TRY(read_parameters(*parameters, local));
  }
  if (local.epochs < 1 || local.batching.batch_size < 1)
    return invalid("there cannot be ", local.epochs, " epochs at batch size ", local.batching.batch_size);
  RP_TRY(validate(local.optimizer));
  return local;
}

}  // namespace redpoll::sdk
