// The component types that every device has.
#include "device/components/registry.h"
#include "device/components/settings.h"
#include "device/components/trainer.h"
#include "device/data/images/pixels.h"
#include "device/data/transforms.h"
#include "engine/model/losses.h"

namespace redpoll::sdk {
namespace {

using Made = Result<std::shared_ptr<Component>>;

class BuiltinTransform final : public Transform {
 public:
  explicit BuiltinTransform(BatchTransform transform) : transform_(std::move(transform)) {}

  Status transform(Batch& batch, Context& context, const AbortSignal& /*abort*/) override {
    if (context.model) RP_TRY(divide_pixels(*context.model, batch));
    return transform_(batch, context.random, context.is_training);
  }

 private:
  BatchTransform transform_;
};

class NamedLoss final : public Loss {
 public:
  explicit NamedLoss(std::string name) : name_(std::move(name)) {}

  Status attach(Model& model) override { return set_loss(model, name_); }

 private:
  std::string name_;
};

class NoOpFilter final : public Filter {
  Status filter(Dxo& /*dxo*/, Context& /*context*/, const AbortSignal& /*abort*/) override { return {}; }
};

class NoOpHandler final : public EventHandler {
  Status handle_event(const Event& /*event*/, Context& /*context*/, const AbortSignal& /*abort*/) override {
    return {};
  }
};

Made make_optimizer(OptimizerRule rule, const Tree& arguments) {
  auto choice = std::make_shared<OptimizerChoice>();
  choice->optimizer = RP_TRY(optimizer_from_arguments(rule, arguments));
  return choice;
}

}  // namespace

Registry::Registry() {
  // The last two, and those that do nothing, are the names of FLARE's phones.
  for (const char* type : {"Trainer.DLTrainer", "Executor.ETTrainerExecutor", "ETTrainer"})
    add(type, make_trainer);
  add("Filter.NoOpFilter", [](const Arguments&) -> Made { return std::make_shared<NoOpFilter>(); });
  add("EventHandler.NoOpEventHandler",
      [](const Arguments&) -> Made { return std::make_shared<NoOpHandler>(); });
  for (const auto& [type, name] : {std::pair{"Optimizer.SGD", OptimizerRule::kSgd},
                                   {"Optimizer.Adam", OptimizerRule::kAdam},
                                   {"Optimizer.AdamW", OptimizerRule::kAdamW}}) {
    add(type, [rule = name](const Arguments& arguments) { return make_optimizer(rule, arguments.tree); });
  }
  for (const char* type : {"Transform.Normalize", "Transform.Flip", "Transform.Crop"}) {
    add(type, [type](const Arguments& arguments) -> Made {
      return std::make_shared<BuiltinTransform>(RP_TRY(builtin_transform(type, arguments.tree)));
    });
  }
  for (const char* name : {"CrossEntropy", "NLL", "BCEWithLogits", "MSE", "L1", "Huber", "KLDiv"}) {
    const Factory factory = [name](const Arguments& arguments) -> Made {
      const auto* given = arguments.tree.as<Tree::Table>();
      if (given != nullptr && !given->empty())
        return invalid("a loss takes no arguments; export it with the model");
      return std::make_shared<NamedLoss>(name);
    };
    add(text("Loss.", name), factory);
    add(text("Loss.", name, "Loss"), factory);
    add(text("Loss.", loss_named(name).value()), factory);
  }
}

}  // namespace redpoll::sdk
