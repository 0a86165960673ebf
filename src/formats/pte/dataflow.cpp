#include "formats/pte/dataflow.h"

namespace redpoll::pte {
namespace {

// The exporter stores equal tensors once (the cloned layers of a transformer) and zeroed buffers not at all,
// so honest state can be many times its file.
constexpr uint64_t kMaxStateGrowth = 64;
constexpr uint64_t kFreeStateBytes = uint64_t{64} << 20U;

// An empty tensor may have the address of a live one.
std::optional<Address> place_of(const TensorInfo& tensor) {
  return tensor.byte_size() > 0 ? tensor.address : std::nullopt;
}

Error never_written(int32_t slot) {
  return invalid("damaged: value ", slot, " is read, but nothing wrote it");
}

}  // namespace

Dataflow::Dataflow(const Container& file, const stored::ExecutionPlan& plan)
    : file_(&file), plan_(&plan), state_allowance_(kMaxStateGrowth * file.file_size() + kFreeStateBytes) {}

Status Dataflow::add_input(int32_t slot, InputRole role, std::string name) {
  const TensorInfo tensor = RP_TRY(tensor_at(*plan_, slot));
  const ValueRef value{values_++};
  model_.training.inputs.push_back({role, std::move(name), value, tensor.spec()});
  return write(slot, value);
}

Status Dataflow::add_parameter(int32_t slot, std::string_view name) {
  const TensorInfo tensor = RP_TRY(tensor_at(*plan_, slot));
  if (tensor.byte_size() > 0 && (!tensor.address || tensor.data_index == 0)) {
    return invalid("damaged: it is not a mutable tensor with an initial value");
  }
  RP_TRY(add_resident(slot, tensor, StateKind::kParameter, name));
  return {};
}

Result<ValueRef> Dataflow::add_state(const TensorInfo& tensor, StateKind kind, std::string_view name) {
  RP_TRY(state_allowance_.spend(tensor.byte_size() + 2 * name.size()));
  Tensor initial = RP_TRY(load_tensor(*file_, tensor));
  const ValueRef value{values_++};
  model_.training.inputs.push_back({InputRole::kState, std::string(name), value, tensor.spec()});
  model_.state.push_back({std::string(name), kind, kind == StateKind::kParameter, {}, std::move(initial)});
  return value;
}

Result<ValueRef> Dataflow::add_resident(int32_t slot, const TensorInfo& tensor, StateKind kind,
                                        std::string_view name) {
  const ValueRef value = RP_TRY(add_state(tensor, kind, name));
  residents_.push_back({model_.state.size() - 1, slot, value});
  RP_TRY(write(slot, value));
  return value;
}

Dataflow::Ranges::iterator Dataflow::first_overlap(Address address, uint64_t size) {
  const auto next = planned_.lower_bound(address);
  if (next != planned_.begin()) {
    const auto& [start, content] = *std::prev(next);
    if (start.arena == address.arena && start.offset + content.tensor.byte_size() > address.offset) {
      return std::prev(next);
    }
  }
  const Address end{address.arena, address.offset + size};
  return next != planned_.end() && next->first < end ? next : planned_.end();
}

Result<ValueRef> Dataflow::read_planned(int32_t slot, const TensorInfo& tensor, Address address) {
  const auto found = first_overlap(address, tensor.byte_size());
  if (found == planned_.end()) {
    // It lasts from run to run, so it is a buffer. The exporter drops its name unless asked to keep it.
    if (tensor.name.empty()) return add_resident(slot, tensor, StateKind::kTransient, text("_buffer_", slot));
    return add_resident(slot, tensor, StateKind::kBuffer, tensor.name);
  }
  const Content& content = found->second;
  if (found->first != address || content.tensor.dtype != tensor.dtype ||
      content.tensor.byte_size() != tensor.byte_size()) {
    return invalid("damaged: value ", slot, " is read, but its memory holds another tensor");
  }
  if (content.tensor.shape == tensor.shape) return content.value;

  const auto [view, is_new] = views_.try_emplace({content.value.index, tensor.shape});
  if (is_new) {
    Argument::List sizes;
    for (const int64_t size : tensor.shape) sizes.push_back({size});
    view->second = emit({"aten.view.default", {{"", {content.value}}, {"", {std::move(sizes)}}}}, 1).front();
  }
  return view->second;
}

Result<ValueRef> Dataflow::read(int32_t slot) {
  const TensorInfo tensor = RP_TRY(tensor_at(*plan_, slot));
  if (const std::optional<Address> address = place_of(tensor)) return read_planned(slot, tensor, *address);
  if (const auto written = unplanned_.find(slot); written != unplanned_.end()) return written->second;
  if (tensor.data_index == 0 && tensor.byte_size() > 0) return never_written(slot);

  // Constants with equal bytes share an index, whatever their types and shapes.
  const auto [constant, is_new] =
      constants_.try_emplace({tensor.data_index, tensor.dtype, tensor.shape, tensor.dim_order});
  if (is_new) constant->second = RP_TRY(add_state(tensor, StateKind::kConstant, text("_constant_", slot)));
  return constant->second;
}

Status Dataflow::write(int32_t slot, ValueRef value) {
  TensorInfo tensor = RP_TRY(tensor_at(*plan_, slot));
  const std::optional<Address> address = place_of(tensor);
  if (!address) {
    unplanned_[slot] = value;
    return {};
  }
  for (auto old = first_overlap(*address, tensor.byte_size()); old != planned_.end();) {
    planned_.erase(old);
    old = first_overlap(*address, tensor.byte_size());
  }
  planned_.emplace(*address, Content{value, std::move(tensor)});
  return {};
}

std::vector<ValueRef> Dataflow::emit(Operation operation, size_t count) {
  for (size_t i = 0; i < count; ++i) operation.results.push_back({values_++});
  return model_.training.operations.emplace_back(std::move(operation)).results;
}

Status Dataflow::add_output(int32_t slot, OutputRole role, std::string name) {
  const TensorInfo tensor = RP_TRY(tensor_at(*plan_, slot));
  const ValueRef value = RP_TRY(read(slot));
  model_.training.outputs.push_back({role, std::move(name), value, tensor.spec()});
  return {};
}

Result<Model> Dataflow::finish() && {
  const std::vector<Resident> residents = std::move(residents_);  // since reading may add to them
  for (const Resident& resident : residents) {
    const bool changed = RP_TRY(read(resident.slot)) != resident.initial;
    const StateTensor& state = model_.state[resident.state];
    if (state.kind == StateKind::kParameter) {
      if (changed) return invalid("damaged: the method overwrites parameter ", quote(state.name));
    } else if (changed) {
      RP_TRY(add_output(resident.slot, OutputRole::kStateUpdate, state.name));
    } else if (RP_TRY(tensor_at(*plan_, resident.slot)).data_index == 0) {
      return never_written(resident.slot);
    }
  }
  return std::move(model_);
}

}  // namespace redpoll::pte
