#include "host/interop/reduce_frozen.h"

#include "base/options.h"
#include "engine/compile/graph_passes/frozen_weights.h"
#include "engine/lower/lower.h"
#include "engine/model/validate.h"

namespace redpoll {
namespace {

Result<std::vector<compile::WeightUse>> weight_uses(const Model& model) try {
  std::vector<compile::WeightUse> uses(model.state.size());
  compile::find_weight_uses(RP_TRY(lower::lower(model, {.training = true})), uses);
  if (model.evaluation)
    compile::find_weight_uses(RP_TRY(lower::lower(model, {.training = false, .with_loss = false})), uses);
  return uses;
} catch (const graph::Refusal& refusal) {
  return refusal.error;
}

std::optional<Packing> packing_for(const StateTensor& state, const compile::WeightUse& use, FrozenType type) {
  const bool is_read = use.as_layer || use.as_transposed || use.as_embedding;
  if (state.kind != StateKind::kParameter || state.trainable || !is_read || use.otherwise) return {};
  // The scores of a tied output layer suffer most from 4 bits.
  if (type == FrozenType::kInt4 && use.as_embedding && use.as_layer) type = FrozenType::kInt8;
  const Packing packing{
      .type = type, .shape = state.shape(), .transposed = !use.as_layer && !use.as_embedding};
  const int64_t elements = element_count(packing.shape);
  const int64_t padded = packing.row_tiles() * packing.column_tiles() * kTileSide * kTileSide;
  if (elements < kTileSide * kTileSide || 2 * padded > 3 * elements || !validate(packing).ok()) return {};
  return packing;
}

// Programs see a reduced weight as float32, whatever it was.
void declare_float32(Program& program, const std::string& name) {
  for (ProgramInput& input : program.inputs) {
    if (input.role == InputRole::kState && input.name == name) input.spec.dtype = DType::kFloat32;
  }
}

void reduce(Model& model, StateTensor& state, Packing packing) {
  const Tensor weight = state.unpacked();
  packing.centred = packing.is_integer() && has_large_mean_row(weight.view(), packing.transposed);
  state.value = pack(weight.view(), packing);
  state.packing = std::move(packing);
  declare_float32(model.training, state.name);
  if (model.evaluation) declare_float32(*model.evaluation, state.name);
  if (model.loss) declare_float32(*model.loss, state.name);
  for (Program& loss : model.other_losses) declare_float32(loss, state.name);
}

}  // namespace

Result<Model> reduce_frozen(Model model, FrozenType type, const ReductionProgress& progress) {
  if (type == FrozenType::kFloat32) {
    model = unpacked(std::move(model));
    share_base(model);
    return model;
  }
  RP_TRY(validate(model));
  const std::vector<compile::WeightUse> uses = RP_TRY(weight_uses(model));
  std::vector<std::optional<Packing>> packings;
  int64_t total = 0;
  for (size_t i = 0; i < model.state.size(); ++i) {
    if (packings.emplace_back(packing_for(model.state[i], uses[i], type)))
      total += element_count(model.state[i].shape());
  }
  if (total == 0) {
    return invalid("no weight can be stored as ", choice_name(type), ": that takes a frozen linear layer, ",
                   "embedding, or pointwise or patch convolution of at least ", kTileSide, " x ", kTileSide,
                   ". Freeze weights with requires_grad_(False), or name the others in `trainable`");
  }
  int64_t done = 0;
  for (size_t i = 0; i < model.state.size(); ++i) {
    if (!packings[i]) continue;
    if (progress) RP_TRY(progress(done, total));
    StateTensor& state = model.state[i];
    if (!state.packing || state.packing->type != packings[i]->type) reduce(model, state, *packings[i]);
    done += element_count(state.shape());
  }
  return model;
}

}  // namespace redpoll
