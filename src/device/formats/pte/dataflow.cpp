#include "device/formats/pte/dataflow.h"

namespace redpoll::pte {
namespace {

// The exporter stores equal tensors once (the cloned layers of a transformer) and zeroed buffers not at all,
// so the state of a sound file can be many times its size.
constexpr uint64_t kMaxStateGrowth = 64;
constexpr uint64_t kFreeStateBytes = uint64_t{64} << 20U;

// An empty tensor may have the address of a live one.
std::optional<Address> address_of(const TensorInfo& tensor) {
  return tensor.byte_size() > 0 ? tensor.address : std::nullopt;
}

Error never_written(int32_t slot) {
  return invalid("damaged: value ", slot, " is read, but nothing wrote it");
}

// `predict` is given no target, so the target's sizes must follow from the data's.
void share_symbols_with_data(const Program& program, TensorSpec& target) {
  const std::vector<Size>& data = program.inputs.front().spec.shape;
  for (size_t axis = 0; axis < std::min(data.size(), target.shape.size()); ++axis) {
    Size& size = target.shape[axis];
    if (size.is_fixed() || data[axis].is_fixed()) continue;
    if (program.symbols[size.symbol].max == program.symbols[data[axis].symbol].max) size = data[axis];
  }
}

}  // namespace

Dataflow::Dataflow(const Container& file, const stored::ExecutionPlan& plan, const ExternalTensors& external)
    : file_(&file),
      plan_(&plan),
      external_(&external),
      state_allowance_(kMaxStateGrowth * file.file_size() + kFreeStateBytes) {
  for (int32_t slot = 0; slot < static_cast<int32_t>(length_of(plan.values())); ++slot) {
    const Result<const stored::EValue*> value = value_at(plan, slot);
    if (!value.ok() || (*value)->val_as_Tensor() == nullptr) continue;
    const Result<TensorInfo> tensor = tensor_at(plan, slot);
    if (!tensor.ok()) continue;  // it is refused if it is used
    if (const std::optional<Address> address = address_of(*tensor)) {
      first_at_.try_emplace(*address, slot);
    } else if (tensor->is_external) {
      first_named_.try_emplace(tensor->name, slot);
    }
  }
}

// The file says that a tensor's sizes may shrink, but not which of them, so each gets a symbol.
TensorSpec Dataflow::spec_with_symbols(const TensorInfo& tensor, std::string_view name) {
  TensorSpec spec = tensor.spec();
  std::vector<Symbol>& symbols = model_.training.symbols;
  for (size_t axis = 0; tensor.is_bounded && axis < spec.shape.size(); ++axis) {
    const int64_t bound = tensor.shape[axis];
    if (bound < 2) continue;
    spec.shape[axis] = {.symbol = static_cast<int32_t>(symbols.size())};
    symbols.push_back({.name = text(name, "_size", axis), .max = bound, .example = bound});
  }
  return spec;
}

Status Dataflow::add_input(int32_t slot, InputRole role, std::string name) {
  const TensorInfo tensor = RP_TRY(tensor_at(*plan_, slot));
  Program& program = model_.training;
  TensorSpec spec = spec_with_symbols(tensor, name);
  if (role == InputRole::kTarget) share_symbols_with_data(program, spec);
  const ValueRef value{values_++};
  program.inputs.push_back({role, std::move(name), value, std::move(spec)});
  return write(slot, value);
}

Status Dataflow::add_parameter(int32_t slot, std::string_view name) {
  const TensorInfo tensor = RP_TRY(tensor_at(*plan_, slot));
  if (tensor.byte_size() > 0 && !tensor.address) return invalid("damaged: it is not a mutable tensor");
  if (tensor.byte_size() > 0 && !tensor.has_bytes()) return invalid("damaged: it has no initial value");
  RP_TRY(add_resident(slot, tensor, StateKind::kParameter, name));
  return {};
}

Result<Tensor> Dataflow::load(const TensorInfo& tensor) {
  // The first copy of an external tensor is paid for by its own file.
  if (!tensor.is_external || !loaded_names_.insert(tensor.name).second) {
    RP_TRY(state_allowance_.spend(tensor.byte_size()));
  }
  if (!tensor.is_external) return load_tensor(*file_, tensor);
  if (!*external_) {
    return Error{ErrorKind::kNotFound,
                 text("the bytes of ", quote(tensor.name), " are in a separate .ptd file; ",
                      "load the program by its path, with that file beside it")};
  }
  Tensor found = RP_TRY((*external_)(tensor.name));
  if (found.dtype() != tensor.dtype || found.shape() != tensor.shape) {
    return invalid("the .ptd file is not this program's: ", quote(tensor.name), " should be ", tensor.dtype,
                   tensor.shape, ", but there it is ", found.dtype(), found.shape());
  }
  return found;
}

Result<ValueRef> Dataflow::add_state(const TensorInfo& tensor, StateKind kind, std::string_view name) {
  RP_TRY(state_allowance_.spend(2 * name.size()));
  Tensor initial = RP_TRY(load(tensor));
  const ValueRef value{values_++};
  model_.training.inputs.push_back({InputRole::kState, std::string(name), value, tensor.spec()});
  model_.state.push_back({.name = std::string(name),
                          .kind = kind,
                          .trainable = kind == StateKind::kParameter,
                          .value = std::move(initial)});
  return value;
}

Result<ValueRef> Dataflow::add_resident(int32_t slot, const TensorInfo& tensor, StateKind kind,
                                        std::string_view name) {
  const ValueRef value = RP_TRY(add_state(tensor, kind, name));
  residents_.push_back({.state = model_.state.size() - 1, .slot = slot, .initial = value});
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

bool Dataflow::holds(Address address, const TensorInfo& tensor) const {
  const auto found = planned_.find(address);
  return found != planned_.end() && found->second.tensor.dtype == tensor.dtype &&
         found->second.tensor.byte_size() == tensor.byte_size();
}

Result<bool> Dataflow::is_scratch(int32_t slot) const {
  const TensorInfo tensor = RP_TRY(tensor_at(*plan_, slot));
  if (tensor.byte_size() == 0 || tensor.has_bytes() || !tensor.name.empty() || by_slot_.contains(slot))
    return false;
  return !tensor.address || !holds(*tensor.address, tensor);
}

// A tensor that is read before it is written is a buffer, which lasts from run to run. The exporter drops its
// name unless asked to keep it.
Status Dataflow::add_buffer(int32_t slot, Address address) {
  const int32_t first = first_at_.at(address);
  TensorInfo tensor = RP_TRY(tensor_at(*plan_, first));
  if (tensor.has_bytes() || !tensor.name.empty()) {
    slot = first;
  } else {
    tensor = RP_TRY(tensor_at(*plan_, slot));
  }
  RP_TRY(tensor.name.empty() ? add_resident(slot, tensor, StateKind::kTransient, text("_buffer_", slot))
                             : add_resident(slot, tensor, StateKind::kBuffer, tensor.name));
  return {};
}

ValueRef Dataflow::view_as(ValueRef value, const Shape& shape) {
  const auto [view, is_new] = views_.try_emplace({value.index, shape});
  if (is_new) {
    Argument::List sizes;
    for (const int64_t size : shape) sizes.push_back({size});
    view->second = emit({"aten.view.default", {{"", {value}}, {"", {std::move(sizes)}}}}, 1).front();
  }
  return view->second;
}

Result<ValueRef> Dataflow::read_planned(int32_t slot, const TensorInfo& tensor, Address address) {
  if (first_overlap(address, tensor.byte_size()) == planned_.end()) RP_TRY(add_buffer(slot, address));
  if (!holds(address, tensor))
    return invalid("damaged: value ", slot, " is read, but its memory holds another tensor");
  const Content& content = planned_.at(address);
  return content.tensor.shape == tensor.shape ? content.value : view_as(content.value, tensor.shape);
}

Result<ValueRef> Dataflow::read_external(int32_t slot, const TensorInfo& tensor) {
  const int32_t first = first_named_.at(tensor.name);
  const TensorInfo whole = RP_TRY(tensor_at(*plan_, first));
  if (whole.dtype != tensor.dtype || whole.byte_size() != tensor.byte_size()) {
    return invalid("damaged: values ", first, " and ", slot, " differ, but are both ", quote(tensor.name));
  }
  const auto [constant, is_new] = external_constants_.try_emplace(first);
  if (is_new) constant->second = RP_TRY(add_state(whole, StateKind::kConstant, text("_constant_", first)));
  return whole.shape == tensor.shape ? constant->second : view_as(constant->second, tensor.shape);
}

Result<ValueRef> Dataflow::read(int32_t slot) {
  const TensorInfo tensor = RP_TRY(tensor_at(*plan_, slot));
  if (const auto written = by_slot_.find(slot); written != by_slot_.end()) return written->second;
  if (const std::optional<Address> address = address_of(tensor)) return read_planned(slot, tensor, *address);
  if (tensor.is_external) return read_external(slot, tensor);
  if (tensor.data_index == 0 && tensor.byte_size() > 0) return never_written(slot);

  // Constants with equal bytes share an index, whatever their types and shapes.
  const auto [constant, is_new] =
      constants_.try_emplace({tensor.data_index, tensor.dtype, tensor.shape, tensor.dim_order});
  if (is_new) constant->second = RP_TRY(add_state(tensor, StateKind::kConstant, text("_constant_", slot)));
  return constant->second;
}

Status Dataflow::write(int32_t slot, ValueRef value) {
  TensorInfo tensor = RP_TRY(tensor_at(*plan_, slot));
  const std::optional<Address> address = address_of(tensor);
  if (!address || tensor.is_bounded) by_slot_[slot] = value;
  if (!address) return {};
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
  TensorSpec spec = role == OutputRole::kOutput ? spec_with_symbols(tensor, name) : tensor.spec();
  model_.training.outputs.push_back({role, std::move(name), value, std::move(spec)});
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
    } else if (!RP_TRY(tensor_at(*plan_, resident.slot)).has_bytes()) {
      return never_written(resident.slot);
    }
  }
  return std::move(model_);
}

}  // namespace redpoll::pte
