// Dataflow analysis of a .pte method, whose instructions read and write planned memory, where a Program has
// values. Ranges of memory are reused, and a view is only a second tensor at the same address, so a tensor
// holds whatever was last written to its address.
#pragma once

#include <map>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "device/formats/allowance.h"
#include "device/formats/pte/pte.h"
#include "device/formats/pte/tensors.h"
#include "engine/model/model.h"

namespace redpoll::pte {

/// Builds a model's training program and state while a method is walked in order. A slot is an index into the
/// plan's values. The file and `external` must outlive it.
class Dataflow {
 public:
  Dataflow(const Container& file, const stored::ExecutionPlan& plan, const ExternalTensors& external);

  const stored::ExecutionPlan& plan() const { return *plan_; }

  // These come before the first instruction.
  Status add_input(int32_t slot, InputRole role, std::string name);
  Status add_parameter(int32_t slot, std::string_view name);

  /// What the tensor holds now. The first read of a constant or buffer adds it to the model's state.
  Result<ValueRef> read(int32_t slot);
  Status write(int32_t slot, ValueRef value);
  /// Whether the tensor is mere memory: no instruction has written it, and it has no stored bytes or name.
  Result<bool> is_scratch(int32_t slot) const;
  /// Appends the operation, with `count` new values as its results.
  std::vector<ValueRef> emit(Operation operation, size_t count);

  // These come after the last.
  Status add_output(int32_t slot, OutputRole role, std::string name);
  /// Adds an update for each buffer that was written.
  Result<Model> finish() &&;

 private:
  struct Content {
    ValueRef value;
    TensorInfo tensor;  // as it was written
  };

  // State that lives in planned memory, where the method may change it.
  struct Resident {
    size_t state;  // in the model
    int32_t slot;
    ValueRef initial;
  };

  using ConstantKey = std::tuple<uint32_t, DType, Shape, std::vector<uint8_t>>;
  using Ranges = std::map<Address, Content>;

  Ranges::iterator first_overlap(Address address, uint64_t size);
  bool holds(Address address, const TensorInfo& tensor) const;
  TensorSpec spec_with_symbols(const TensorInfo& tensor, std::string_view name);
  Result<Tensor> load(const TensorInfo& tensor);
  ValueRef view_as(ValueRef value, const Shape& shape);
  Result<ValueRef> read_external(int32_t slot, const TensorInfo& tensor);
  Status add_buffer(int32_t slot, Address address);
  Result<ValueRef> read_planned(int32_t slot, const TensorInfo& tensor, Address address);
  Result<ValueRef> add_state(const TensorInfo& tensor, StateKind kind, std::string_view name);
  Result<ValueRef> add_resident(int32_t slot, const TensorInfo& tensor, StateKind kind,
                                std::string_view name);

  const Container* file_;
  const stored::ExecutionPlan* plan_;
  const ExternalTensors* external_;
  // A view comes after what it views, so the first slot at an address or of a name is the tensor itself.
  std::map<Address, int32_t> first_at_;
  std::map<std::string_view, int32_t> first_named_;
  std::map<int32_t, ValueRef> external_constants_;  // by that first slot
  std::set<std::string_view> loaded_names_;
  Allowance state_allowance_;
  Model model_;
  int32_t values_ = 0;
  Ranges planned_;                       // they never overlap
  std::map<int32_t, ValueRef> by_slot_;  // unplanned tensors, and bounded ones, whose views are all calls
  std::map<ConstantKey, ValueRef> constants_;
  std::map<std::pair<int32_t, Shape>, ValueRef> views_;  // by the viewed value
  std::vector<Resident> residents_;
};

}  // namespace redpoll::pte
