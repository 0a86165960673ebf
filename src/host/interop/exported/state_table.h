// A model's state, from the tensors of an archive as its signature asks for them.
#pragma once

#include <deque>
#include <map>
#include <string_view>
#include <vector>

#include "base/tree.h"
#include "engine/model/model.h"
#include "host/interop/torch/stored_tensors.h"

namespace redpoll::exported {

class StateTable {
 public:
  StateTable(TensorSet weights, TensorSet constants);
  StateTable(const StateTable&) = delete;

  /// The names under which a delegate's tensors are claimed, by their own.
  using Renaming = std::map<std::string, std::string, std::less<>>;

  /// Adds the tensors of a delegate's original module. One whose name and value are here already is that
  /// tensor; if only its name is, it gets `delegate` in front.
  Result<Renaming> add_delegate(std::string_view delegate, TensorSet weights, TensorSet constants);

  /// The index of the tensor of this name, which is added unless it is tied to an earlier one.
  Result<size_t> claim(std::string_view name, StateKind kind);
  StateTensor& operator[](size_t index) { return state_[index]; }

  /// With the weights that the signature left out, and in the order of PyTorch's state dict.
  Result<std::vector<StateTensor>> finish(std::span<const Tree> modules) &&;

 private:
  struct Source {
    Tensor* tensor;
    bool requires_grad;
    bool is_claimed = false;
  };

  const Tensor& value_of(const Source& source) const;

  std::deque<TensorSet> sets_;  // weights, constants, and the same for each delegate
  std::map<std::string_view, Source> sources_;
  std::map<const Tensor*, std::map<StateKind, size_t>> claims_;
  std::vector<StateTensor> state_;
};

}  // namespace redpoll::exported
