#include "host/interop/reduce_frozen.h"

#include <cmath>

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
  Packing packing{.type = type, .shape = state.shape(), .transposed = !use.as_layer && !use.as_embedding};
  const int64_t elements = element_count(packing.shape);
  const int64_t padded = packing.row_tiles() * packing.column_tiles() * kTileSide * kTileSide;
  if (elements < kTileSide * kTileSide || 2 * padded > 3 * elements || !validate(packing).ok()) return {};
  return packing;
}

void reduce(Model& model, StateTensor& state, Packing packing) {
  const Tensor weight = state.unpacked();
  packing.centred = packing.is_integer() && has_large_mean_row(weight.view(), packing.transposed);
  state.value = pack(weight.view(), packing);
  state.packing = std::move(packing);
  declare_type(model, state);
}

}  // namespace

void declare_type(Model& model, const StateTensor& state) {
  const auto declare = [&](Program& program) {
    for (ProgramInput& input : program.inputs) {
      if (input.role == InputRole::kState && input.name == state.name) input.spec.dtype = state.dtype();
    }
  };
  declare(model.training);
  if (model.evaluation) declare(*model.evaluation);
  if (model.loss) declare(*model.loss);
  for (Program& loss : model.other_losses) declare(loss);
}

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

BaseSummary summarize_base(const Model& model) {
  BaseSummary base;
  for (const StateTensor& state : model.state) {
    if (!state.in_base()) continue;
    if (state.packing) base.type = std::max(base.type, state.packing->type);
    base.values += element_count(state.shape());
    base.bytes += std::ssize(state.value.bytes());
  }
  return base;
}

WeightErrors weight_errors(const Model& original, const Model& reduced) {
  WeightErrors errors;
  double all_misses = 0;
  double all_squares = 0;
  for (size_t i = 0; i < original.state.size(); ++i) {
    if (!reduced.state[i].packing || reduced.state[i].packing == original.state[i].packing) continue;
    const Tensor before(original.state[i].unpacked().view(), DType::kFloat32);
    const Tensor after = reduced.state[i].unpacked();
    const float* rounded = after.as<float>().data();
    double misses = 0;
    double squares = 0;
    for (const double exact : before.as<float>()) {
      const double miss = exact - static_cast<double>(*rounded++);
      misses += miss * miss;
      squares += exact * exact;
    }
    if (!std::isfinite(misses) || squares == 0) continue;
    all_misses += misses;
    all_squares += squares;
    errors.overall = std::sqrt(all_misses / all_squares);
    if (const double error = std::sqrt(misses / squares); error > errors.worst) {
      errors.worst = error;
      errors.worst_name = original.state[i].name;
    }
  }
  return errors;
}

}  // namespace redpoll
