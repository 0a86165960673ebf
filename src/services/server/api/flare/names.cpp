#include "services/server/api/flare/names.h"

#include "services/server/core/flare_model.h"

namespace redpoll::flare {
TensorNames::TensorNames(const Model& model, const UpdateLayout& layout, bool as_weights)
    : layout_(layout), claimed_(model.state.size()) {
  std::vector<const UpdatePart*> part_of(model.state.size());
  for (const UpdatePart& part : layout.parts) {
    part_of[part.state_index] = &part;
    claimed_[part.state_index] = !as_weights && part.kind != PartKind::kDifference;
  }
  const std::string_view prefix = as_weights ? "" : pte_prefix(model);
  for (size_t i = 0; i < model.state.size(); ++i) {
    const StateTensor& state = model.state[i];
    if (!state.in_state_dict()) continue;
    parts_.emplace(text(prefix, state.name), part_of[i]);
    for (const std::string& alias : state.aliases) parts_.emplace(text(prefix, alias), part_of[i]);
  }
}

Result<const UpdatePart*> TensorNames::claim(std::string_view name) {
  auto found = parts_.find(name);
  if (found == parts_.end()) found = parts_.find(text(kNet, name));
  if (found == parts_.end() && name.starts_with(kNet)) found = parts_.find(name.substr(kNet.size()));
  if (found == parts_.end()) return invalid("the model has no tensor named ", quote(name));
  if (found->second != nullptr) claimed_[found->second->state_index] = true;
  return found->second;
}

Status TensorNames::check_complete() const {
  for (const UpdatePart& part : layout_.parts) {
    if (!claimed_[part.state_index]) return invalid(quote(part.name), " is missing");
  }
  return {};
}

}  // namespace redpoll::flare
