#include "host/interop/exported/state_table.h"

#include <algorithm>
#include <utility>

namespace redpoll::exported {
namespace {

constexpr size_t kMaxDelegateNameBytes = 200;

// `to_edge` turns each number that an operator takes into a persistent buffer, which is no state of the
// model.
bool is_lifted_number(std::string_view name) {
  return name.substr(name.rfind('.') + 1).starts_with("_lifted_tensor_constant");
}

}  // namespace

StateTable::StateTable(TensorSet weights, TensorSet constants) {
  sets_.push_back(std::move(weights));
  sets_.push_back(std::move(constants));
  for (TensorSet& set : sets_) {
    for (const TensorSet::Entry& entry : set.entries) {
      sources_.emplace(entry.name, Source{&set.tensors[entry.index], entry.requires_grad});
    }
  }
}

const Tensor& StateTable::value_of(const Source& source) const {
  const auto claims = claims_.find(source.tensor);
  const bool is_moved = claims != claims_.end() && !claims->second.empty();
  return is_moved ? state_[claims->second.begin()->second].value : *source.tensor;
}

Result<StateTable::Renaming> StateTable::add_delegate(std::string_view delegate, TensorSet weights,
                                                      TensorSet constants) {
  if (delegate.size() > kMaxDelegateNameBytes)
    return invalid("its name is longer than ", kMaxDelegateNameBytes);
  Renaming renaming;
  std::map<std::pair<const Tensor*, const Tensor*>, bool> differ;  // tied names would repeat a comparison
  for (TensorSet* given : {&weights, &constants}) {
    TensorSet& set = sets_.emplace_back(std::move(*given));
    for (TensorSet::Entry& entry : set.entries) {
      const Source source{&set.tensors[entry.index], entry.requires_grad};
      const auto is_taken = [&] {
        const auto found = sources_.find(entry.name);
        if (found == sources_.end()) return false;
        const auto [pair, is_new] = differ.try_emplace({found->second.tensor, source.tensor});
        if (is_new) pair->second = value_of(found->second) != *source.tensor;
        return pair->second;
      };
      const std::string own = entry.name;
      if (is_taken()) entry.name = text(delegate, ".", own);
      if (is_taken()) entry.name = text(delegate, "_", sets_.size(), ".", own);
      if (is_taken()) return invalid("two tensors are named ", quote(entry.name));
      sources_.emplace(entry.name, source);
      renaming.emplace(own, entry.name);
    }
  }
  return renaming;
}

Result<size_t> StateTable::claim(std::string_view name, StateKind kind) {
  if (kind == StateKind::kBuffer && is_lifted_number(name)) kind = StateKind::kConstant;
  const auto found = sources_.find(name);
  if (found == sources_.end()) return invalid("the archive lacks the tensor ", quote(name));
  Source& source = found->second;
  const bool is_new_name = !std::exchange(source.is_claimed, true);
  std::map<StateKind, size_t>& earlier = claims_[source.tensor];
  if (const auto tied = earlier.find(kind); tied != earlier.end()) {
    StateTensor& state = state_[tied->second];
    if (is_new_name && state.in_state_dict()) state.aliases.emplace_back(name);
    return tied->second;
  }
  // A buffer that shares a parameter's elements takes no gradient, so it cannot be tied to it.
  Tensor value = earlier.empty() ? std::move(*source.tensor) : Tensor(state_[earlier.begin()->second].value);
  const bool trainable = kind == StateKind::kParameter && source.requires_grad && is_floating(value.dtype());
  earlier.emplace(kind, state_.size());
  state_.push_back(
      {.name = std::string(name), .kind = kind, .trainable = trainable, .value = std::move(value)});
  return state_.size() - 1;
}

Result<std::vector<StateTensor>> StateTable::finish(std::span<const Tree> modules) && {
  for (const TensorSet::Entry& entry : sets_[0].entries) {
    const Source& source = sources_.at(entry.name);
    if (source.is_claimed) continue;
    const bool is_parameter = entry.requires_grad || claims_[source.tensor].contains(StateKind::kParameter);
    RP_TRY(claim(entry.name, is_parameter ? StateKind::kParameter : StateKind::kBuffer));
  }
  // The signature lists all parameters before any buffer, but a state dict goes module by module.
  std::map<std::string_view, size_t> positions;
  for (const Tree& module : modules) positions.emplace(module.optional_string("fqn"), positions.size());
  std::ranges::stable_sort(state_, {}, [&](const StateTensor& state) {
    const size_t dot = state.name.rfind('.');
    const auto found =
        positions.find(std::string_view(state.name).substr(0, dot == std::string::npos ? 0 : dot));
    return std::pair(found != positions.end() ? found->second : positions.size(),
                     state.kind != StateKind::kParameter);
  });
  return std::move(state_);
}

}  // namespace redpoll::exported
