#include "lent_weights.h"

#include "host/interop/reduce_frozen.h"

namespace redpoll::python {

LentWeights::LentWeights(Model& model, const nb::dict& tensors) {
  for (size_t index = 0; index < model.state.size(); ++index) {
    StateTensor& state = model.state[index];
    const nb::str name = to_str(state.name);
    if (!tensors.contains(name)) continue;
    Loan& loan = loans_.emplace_back();
    loan.index = index;
    if (!loan.array.borrow(tensors[name]) || !is_floating(loan.array.view().dtype))
      raise_error(invalid(quote(state.name), " is not a plain tensor of floats"));
    const TensorView view = loan.array.view();
    const ByteView bytes(static_cast<const std::byte*>(view.data),
                         static_cast<size_t>(view.size()) * size_of(view.dtype));
    const std::shared_ptr<const void> not_owning(view.data, [](const void*) {});
    state.value = Tensor::sharing(view.dtype, {view.shape.begin(), view.shape.end()}, {bytes, not_owning});
    declare_type(model, state);
  }
}

void LentWeights::give_back(Model& model) const {
  for (const Loan& loan : loans_) {
    StateTensor& state = model.state[loan.index];
    const TensorView view = loan.array.view();
    if (state.value.view().data != view.data) continue;
    state.value = Tensor(view, DType::kFloat32);
    if (state.in_base()) state.value.share();
    declare_type(model, state);
  }
}

void take_base(Model& model, const Model& source) {
  std::map<std::string_view, const StateTensor*> base;
  for (const StateTensor& state : source.state) {
    if (state.in_base()) base.emplace(state.name, &state);
  }
  for (StateTensor& state : model.state) {
    const auto found = base.find(state.name);
    if (found == base.end() || state.trainable || found->second->shape() != state.shape()) continue;
    state.value = found->second->value;
    state.packing = found->second->packing;
    declare_type(model, state);
  }
}

}  // namespace redpoll::python
