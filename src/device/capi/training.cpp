// redpoll/training.h: local training and prediction.
#include <algorithm>

#include "device/algorithms/algorithm.h"
#include "device/capi/handles.h"
#include "device/components/pipeline.h"
#include "device/components/settings.h"
#include "device/components/trainer.h"
#include "device/data/transforms.h"

using namespace redpoll;
using namespace redpoll::capi;

struct redpoll_trainer {
  Trainer trainer;
  Gate gate;
  // Kept, so that a step allocates nothing.
  std::vector<TensorView> inputs;
  std::vector<TensorView> labels;
};

namespace {

Result<LocalTraining> training_with(const redpoll_optimizer* optimizer) {
  if (optimizer == nullptr) return LocalTraining();
  const redpoll_optimizer given = RP_TRY(read_sized(optimizer, "optimizer"));
  if (given.rule < REDPOLL_SGD || given.rule > REDPOLL_ADAMW)
    return unsupported("optimizer.rule is ", given.rule, ", which names no rule");
  LocalTraining local{.optimizer = {.rule = static_cast<OptimizerRule>(given.rule),
                                    .learning_rate = given.learning_rate,
                                    .weight_decay = given.weight_decay,
                                    .momentum = given.momentum,
                                    .dampening = given.dampening,
                                    .nesterov = given.nesterov,
                                    .amsgrad = given.amsgrad,
                                    .max_gradient_norm = given.max_gradient_norm}};
  // `redpoll_sgd` leaves these zero, so a `json` that changes its rule to Adam must find the defaults.
  if (given.rule != REDPOLL_SGD) {
    local.optimizer.beta1 = given.beta1;
    local.optimizer.beta2 = given.beta2;
    local.optimizer.epsilon = given.epsilon;
  }
  RP_TRY(read_json_options(options_of(local.optimizer), given.json));
  RP_TRY(read_options(local, Tree::Table{{"proximal_mu", given.proximal_mu}}));
  return local;
}

// The app's, or else those that the model remembers, which a prediction will apply too.
Result<std::vector<std::shared_ptr<sdk::Transform>>> transforms_for(const Model& model,
                                                                    redpoll_components given) {
  auto transforms = RP_TRY(components_as<sdk::Transform>(given, "options.transforms"));
  if (!transforms.empty() || model.data.transforms.empty()) return transforms;
  const sdk::Components none;
  for (const TransformEntry& entry : RP_TRY(transform_entries(RP_TRY(parse_json(model.data.transforms))))) {
    transforms.push_back(std::static_pointer_cast<sdk::Transform>(
        RP_TRY(sdk::Registry().create(entry.type, {entry.arguments, none}))));
  }
  return transforms;
}

// The executor that a job would build from the same settings.
Result<std::shared_ptr<sdk::Executor>> executor_for(const Model& model,
                                                    const redpoll_train_options& options) {
  LocalTraining local = RP_TRY(training_with(options.optimizer));
  const OptionList by_name = options_of(local);
  if (options.epochs != 0) RP_TRY(set_option(by_name, "epochs", options.epochs));
  if (options.batch_size != 0) RP_TRY(set_option(by_name, "batch_size", options.batch_size));
  RP_TRY(read_json_options(by_name, options.json));
  sdk::Components components;
  Tree::List transforms;
  for (const auto& transform : RP_TRY(transforms_for(model, options.transforms))) {
    components[text(transforms.size())] = transform;
    transforms.emplace_back(text("@", transforms.size()));
  }
  Tree arguments = sdk::trainer_arguments(local);
  arguments["result"] = "weights";
  arguments["transforms"] = std::move(transforms);
  return std::static_pointer_cast<sdk::Executor>(RP_TRY(sdk::make_trainer({arguments, components})));
}

redpoll_model with_result(const Model& model, sdk::Dxo& result) {
  const auto trained = std::make_shared<Model>(model);
  for (NamedTensors* tensors : {&result.weights, &result.buffers}) {
    for (auto& [name, tensor] : *tensors) {
      std::ranges::find(trained->state, name, &StateTensor::name)->value = std::move(tensor);
    }
  }
  return handle_for(trained);
}

Result<BatchView> view_batch(redpoll_trainer& handle, const redpoll_examples& batch) {
  RP_TRY(view_all(batch.inputs, batch.input_count, "inputs", handle.inputs));
  RP_TRY(view_all(batch.labels, batch.label_count, "labels", handle.labels));
  return BatchView{handle.inputs, handle.labels};
}

NamedTensors numbered(std::vector<Tensor> outputs) {
  NamedTensors named;
  for (Tensor& output : outputs) named.push_back({text(named.size()), std::move(output)});
  return named;
}

}  // namespace

redpoll_status redpoll_model_train(redpoll_model* model, redpoll_dataset* dataset,
                                   const redpoll_train_options* options, double* loss) {
  return guard(RP_NEEDS(model, dataset), [&]() -> Status {
    const redpoll_train_options given = RP_TRY(read_sized(options, "options"));
    const auto executor = RP_TRY(executor_for(*model->model, given));
    sdk::Context context{.task_name = "train",
                         .seed = given.seed,
                         .model = model->model,
                         .data_source = sdk::source_of(dataset->dataset, nullptr)};
    context.handlers = RP_TRY(components_as<sdk::EventHandler>(given.handlers, "options.handlers"));
    const sdk::AbortSignal abort(given.abort ? given.abort->signal.get() : nullptr);
    sdk::Dxo result = RP_TRY(executor->execute({sdk::kModel}, context, abort));
    NamedTensors buffers;
    for (const StateTensor& state : context.model->state) {
      if (state.kind == StateKind::kBuffer) buffers.push_back({state.name, state.value});
    }
    RP_TRY(sdk::check_finite(result, buffers));
    *model = with_result(*context.model, result);
    if (loss != nullptr) *loss = redpoll_value_number(outer(result.meta.find("loss")), 0);
    return {};
  });
}

redpoll_status redpoll_trainer_create(const redpoll_model* model, const redpoll_optimizer* optimizer,
                                      redpoll_trainer** out) {
  if (out != nullptr) *out = nullptr;
  return guard(RP_NEEDS(model, out), [&]() -> Status {
    const Optimizer chosen = corrected_optimizer(RP_TRY(training_with(optimizer)));
    Trainer trainer = RP_TRY(Trainer::create(model->model, chosen));
    *out = new redpoll_trainer{std::move(trainer)};
    return {};
  });
}

void redpoll_trainer_free(redpoll_trainer* trainer) { delete trainer; }

redpoll_status redpoll_trainer_step(redpoll_trainer* trainer, const redpoll_examples* batch, float* loss) {
  return enter(RP_NEEDS(trainer, batch), trainer, [&]() -> Status {
    const BatchView view = RP_TRY(view_batch(*trainer, *batch));
    const float before = RP_TRY(trainer->trainer.step(view));
    if (loss != nullptr) *loss = before;
    return {};
  });
}

redpoll_status redpoll_trainer_evaluate(redpoll_trainer* trainer, const redpoll_examples* batch,
                                        float* loss) {
  return enter(RP_NEEDS(trainer, batch), trainer, [&]() -> Status {
    const BatchView view = RP_TRY(view_batch(*trainer, *batch));
    const Evaluation evaluation = RP_TRY(trainer->trainer.evaluate(view));
    if (loss != nullptr) *loss = evaluation.loss;
    return {};
  });
}

redpoll_status redpoll_trainer_gradients(redpoll_trainer* trainer, const redpoll_examples* batch, float* loss,
                                         redpoll_tensors** out) {
  return make_from(RP_NEEDS(trainer, batch, out), trainer, out, [&]() -> Result<NamedTensors> {
    const BatchView view = RP_TRY(view_batch(*trainer, *batch));
    Gradients gradients = RP_TRY(trainer->trainer.gradients(view));
    if (loss != nullptr) *loss = gradients.loss;
    return std::move(gradients.tensors);
  });
}

redpoll_status redpoll_trainer_predict(redpoll_trainer* trainer, const redpoll_tensor* inputs,
                                       size_t input_count, redpoll_tensors** out) {
  return make_from(RP_NEEDS(trainer, inputs, out), trainer, out, [&]() -> Result<NamedTensors> {
    RP_TRY(view_all(inputs, input_count, "inputs", trainer->inputs));
    return numbered(RP_TRY(trainer->trainer.predict(trainer->inputs)));
  });
}

redpoll_status redpoll_trainer_infer(redpoll_trainer* trainer, const redpoll_tensor* inputs,
                                     size_t input_count, uint32_t flags, redpoll_tensors** out) {
  return make_from(RP_NEEDS(trainer, inputs, out), trainer, out, [&]() -> Result<NamedTensors> {
    const bool pixels = RP_TRY(means_pixels(flags));
    RP_TRY(view_all(inputs, input_count, "inputs", trainer->inputs));
    return numbered(RP_TRY(infer(trainer->trainer, trainer->inputs, pixels)));
  });
}

redpoll_status redpoll_trainer_weights(redpoll_trainer* trainer, redpoll_tensors** out) {
  return make_from(RP_NEEDS(trainer, out), trainer, out,
                   [&]() -> Result<NamedTensors> { return trainer->trainer.state_dict(); });
}

redpoll_status redpoll_trainer_set_weights(redpoll_trainer* trainer, const redpoll_tensors* weights) {
  return enter(RP_NEEDS(trainer, weights), trainer,
               [&] { return trainer->trainer.load_state_dict(*inner(weights)); });
}

redpoll_status redpoll_trainer_model(redpoll_trainer* trainer, redpoll_model** out) {
  return make_from(RP_NEEDS(trainer, out), trainer, out, [&]() -> Result<redpoll_model> {
    const auto model = std::make_shared<Model>(trainer->trainer.model());
    RP_TRY(load_state_dict(*model, trainer->trainer.state_dict()));
    return handle_for(model);
  });
}

redpoll_status redpoll_trainer_set_learning_rate(redpoll_trainer* trainer, double learning_rate) {
  return enter(RP_NEEDS(trainer), trainer, [&] { return trainer->trainer.set_learning_rate(learning_rate); });
}

redpoll_status redpoll_trainer_set_optimizer(redpoll_trainer* trainer, const redpoll_optimizer* optimizer) {
  return enter(RP_NEEDS(trainer, optimizer), trainer, [&]() -> Status {
    return trainer->trainer.reset_optimizer(corrected_optimizer(RP_TRY(training_with(optimizer))));
  });
}

redpoll_status redpoll_trainer_set_threads(redpoll_trainer* trainer, int32_t count) {
  return enter(RP_NEEDS(trainer), trainer, [&] { return trainer->trainer.set_threads(count); });
}

redpoll_status redpoll_trainer_seed(redpoll_trainer* trainer, uint64_t seed) {
  return enter(RP_NEEDS(trainer), trainer, [&] { trainer->trainer.seed(RandomKey(seed)); });
}
