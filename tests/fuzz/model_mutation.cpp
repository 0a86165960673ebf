#include <string>

#include "device/formats/redpoll/redpoll_file.h"
#include "engine/lower/table.h"
#include "fuzz/mutations.h"

namespace redpoll::fuzz {
namespace {

template <class Items>
auto& any_of(Items& items, Mutator& mutator) {
  return *std::next(items.begin(), static_cast<int64_t>(mutator.below(items.size())));
}

// `known` is how many values the operation may read.
Argument any_argument(size_t known, Mutator& mutator) {
  switch (mutator.below(8)) {
    case 0: return {};
    case 1: return {mutator.one_in(2)};
    case 2: return {static_cast<double>(mutator.number()) / 4};
    case 3: return {Argument::List(mutator.below(4), {mutator.number()})};
    case 4:
    case 5: return {mutator.number()};
    default: return {ValueRef{static_cast<int32_t>(mutator.below(known))}};
  }
}

void mutate_argument(Argument& argument, size_t known, Mutator& mutator) {
  auto* list = std::get_if<Argument::List>(&argument.value);
  if (list != nullptr && !list->empty() && !mutator.one_in(8)) {
    if (mutator.one_in(6)) return list->resize(mutator.below(list->size() + 2), Argument(list->back()));
    return mutate_argument(any_of(*list, mutator), known, mutator);
  }
  const bool stays_integer = std::holds_alternative<int64_t>(argument.value) && !mutator.one_in(4);
  argument = stays_integer ? Argument{mutator.number()} : any_argument(known, mutator);
}

void mutate_operation(Operation& operation, Mutator& mutator) {
  const size_t known = operation.results.empty() ? 1 : std::max(operation.results[0].index, 1);
  std::vector<NamedArgument>& arguments = operation.arguments;
  if (mutator.one_in(3)) {
    operation.op = any_of(lower::operator_table().entries(), mutator).first;
    arguments.resize(std::min(arguments.size(), 1 + mutator.below(3)));
  } else if (!arguments.empty() && !mutator.one_in(4)) {
    return mutate_argument(any_of(arguments, mutator).argument, known, mutator);
  }
  std::erase_if(arguments, [](const NamedArgument& one) { return !one.name.empty(); });
  for (size_t more = mutator.below(3); more > 0; --more)
    arguments.push_back({"", any_argument(known, mutator)});
}

// Any packing, over bytes of the right size.
void mutate_packing(StateTensor& state, Mutator& mutator) {
  const Packing packing{static_cast<FrozenType>(1 + mutator.below(3)), state.shape(), mutator.one_in(2),
                        mutator.one_in(2)};
  if (!validate(packing).ok() || packing.bytes() > 1 << 16) return;
  state.packing = packing;
  state.trainable = false;
  state.value = Tensor(DType::kUInt8, {packing.bytes()});
  const auto filling = static_cast<std::byte>(mutator.number());
  std::ranges::fill(state.value.bytes(), filling);
}

// Its base is zeros, as the target supplies it.
Bytes write_detached(Model model) {
  for (StateTensor& state : model.state) {
    if (state.in_base()) std::ranges::fill(state.value.bytes(), std::byte{0});
  }
  const BaseId id{std::string(64, '0'), static_cast<int64_t>(total_size(base_pieces(model)))};
  return write_redpoll(model, {.base = id});
}

}  // namespace

bool mutate_model(Bytes& file, Mutator& mutator) {
  Result<Model> model = read_redpoll(file);
  if (!model.ok() || model->training.operations.empty()) return false;
  Program& program = model->training;
  std::vector<Size>& shape = any_of(program.inputs, mutator).spec.shape;
  if (std::ranges::any_of(model->state, &StateTensor::in_base) && mutator.one_in(4)) {
    file = write_detached(std::move(*model));
    return true;
  }
  if (!model->state.empty() && mutator.one_in(8)) {
    mutate_packing(any_of(model->state, mutator), mutator);
  } else if (!shape.empty() && mutator.one_in(16)) {
    any_of(shape, mutator) = {mutator.number()};
  } else {
    mutate_operation(any_of(program.operations, mutator), mutator);
  }
  file = write_redpoll(*model);
  return true;
}

}  // namespace redpoll::fuzz
