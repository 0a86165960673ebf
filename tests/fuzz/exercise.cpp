#include "fuzz/exercise.h"

#include "device/formats/redpoll/redpoll_file.h"
#include "engine/lower/lower.h"
#include "engine/model/losses.h"
#include "engine/model/program.h"
#include "engine/runtime/trainer.h"
#include "host/interop/pte_writer/write_pte.h"

namespace redpoll::fuzz {
namespace {

// A sound model may ask for any amount of memory and time, so only those within these bounds are run.
constexpr int64_t kMaxElements = 1 << 15;
constexpr size_t kMaxNodes = 2000;

Result<bool> lowers_small(const Model& model, bool training) {
  const graph::Graph graph = RP_TRY(lower::lower(model, {.training = training}));
  int64_t elements = 0;
  for (const graph::Node& node : graph.nodes()) {
    for (const graph::Type& type : node.types) elements += element_count(type.shape);
  }
  return elements <= kMaxElements && graph.nodes().size() <= kMaxNodes;
}

Status run(const Model& model) {
  std::vector<Tensor> tensors;
  for (const auto& inputs : {data_inputs(model), target_inputs(model)}) {
    for (const auto& [program, input] : inputs) {
      const Shape shape = example_shape(*program, input->spec);
      if (RP_TRY(checked_element_count(shape)) > kMaxElements) return {};
      tensors.emplace_back(input->spec.dtype, shape);
    }
  }
  std::vector<TensorView> views(tensors.size());
  std::ranges::transform(tensors, views.begin(), &Tensor::view);
  const size_t data_count = data_inputs(model).size();
  const BatchView batch{std::span(views).first(data_count), std::span(views).subspan(data_count)};

  Trainer trainer = RP_TRY(Trainer::create(std::make_shared<const Model>(model)));
  if (has_loss(model)) RP_TRY(trainer.step(batch));
  RP_TRY(trainer.predict(batch.data));
  const PteFile written = RP_TRY(write_pte(model, {.inference = !has_loss(model)}));
  RP_CHECK(!written.bytes.empty());
  return {};
}

}  // namespace

Result<bool> is_small(const Model& model) {
  return RP_TRY(lowers_small(model, true)) && (!model.evaluation || RP_TRY(lowers_small(model, false)));
}

Status exercise(Model model) {
  RP_CHECK(!to_text(model.training).empty() || model.training.outputs.empty());
  RP_CHECK(!write_redpoll(model).empty());
  // With a loss the backward pass is reached too. A model that takes none still predicts.
  if (!has_loss(model) && std::ranges::any_of(model.state, &StateTensor::trainable))
    static_cast<void>(set_loss(model, "mse"));
  return RP_TRY(is_small(model)) ? run(model) : Status();
}

}  // namespace redpoll::fuzz
