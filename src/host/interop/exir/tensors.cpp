// An archive's state dict, constants and example inputs.
#include "engine/model/state_names.h"
#include "host/interop/exir/parts.h"
#include "host/interop/torch/torch_save.h"

namespace redpoll::exir {
namespace {

Result<NamedTensors> named_tensors_in(ByteView part, Allowance allowance) {
  return to_named_tensors(RP_TRY(tensors_in(part, allowance)), allowance);
}

Error not_in_state_dict(const Archive& archive, const std::string& name) {
  for (const Delegate& delegate : archive.delegates) {
    const Result<NamedTensors> inner = state_dict_of(delegate.original_module);
    if (!inner.ok() || find_tensor(*inner, name) == nullptr) continue;
    return invalid(quote(name), " is compiled into the delegate for ", quote(delegate.backend_id),
                   ", and only that backend can change it; save the trained model, and delegate it again");
  }
  return invalid("the archive's state dict has no ", quote(name));
}

}  // namespace

Result<TensorSet> tensors_in(ByteView part, Allowance& allowance) {
  if (part.empty()) return TensorSet();
  Result<TensorSet> set = read_torch_save(part, allowance);
  if (!set.ok() && set.error().message.find("_reconstruct_fake_tensor") != std::string::npos)
    return unsupported("it has fake tensors, which are saved without elements; export with real weights");
  return set;
}

Result<NamedTensors> state_dict_of(const Archive& archive) {
  return named_tensors_in(archive.parts.state_dict, archive.allowance).within("state dict");
}

Result<NamedTensors> constants_of(const Archive& archive) {
  return named_tensors_in(archive.parts.constants, archive.allowance).within("constants");
}

Result<SavedTree> example_inputs_of(const Archive& archive) {
  Allowance allowance = archive.allowance;
  return read_saved_tree(archive.parts.example_inputs, allowance).within("example inputs");
}

Result<Archive> with_state_dict(const Archive& archive, const NamedTensors& tensors) {
  Allowance allowance = archive.allowance;
  TensorSet set = RP_TRY(tensors_in(archive.parts.state_dict, allowance).within("state dict"));
  std::vector<std::string_view> names;
  names.reserve(set.entries.size());
  for (const TensorSet::Entry& entry : set.entries) names.push_back(entry.name);
  const NameMatch match = RP_TRY(match_state_names(names, tensors));
  for (size_t i = 0; i < tensors.size(); ++i) {
    const auto& [name, tensor] = tensors[i];
    const std::optional<size_t> entry = match.indices[i];
    if (!entry) return not_in_state_dict(archive, name);
    Tensor& own = set.tensors[set.entries[*entry].index];
    if (tensor.shape() != own.shape() || (is_floating(tensor.dtype()) && !is_floating(own.dtype()))) {
      return invalid(quote(name), " is ", tensor.dtype(), tensor.shape(), ", but the archive holds ",
                     own.dtype(), own.shape());
    }
    own = Tensor(tensor.view(), own.dtype());
  }
  Archive changed = archive;
  changed.parts.state_dict = RP_TRY(write_torch_save(set));
  return changed;
}

}  // namespace redpoll::exir
