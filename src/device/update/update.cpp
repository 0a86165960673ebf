#include "device/update/update.h"

#include <algorithm>

namespace redpoll {

int64_t UpdateLayout::bytes() const {
  return static_cast<int64_t>((differences + values) * sizeof(float) + counters * sizeof(int64_t));
}

bool UpdateLayout::has_tables() const {
  return std::ranges::any_of(parts, [](const UpdatePart& part) { return part.row_size > 0; });
}

size_t UpdateLayout::trainable() const {
  size_t count = differences;
  for (const UpdatePart& part : parts)
    count -= part.kind == PartKind::kDifference && part.is_shared() ? part.size : 0;
  return count;
}

UpdateLayout update_layout(const Model& model, std::span<const size_t> written,
                           std::span<const size_t> tables) {
  UpdateLayout layout;
  const auto marked = model.metadata.find(kPrivateKey);
  for (size_t i = 0; i < model.state.size(); ++i) {
    const StateTensor& state = model.state[i];
    if (!state.in_state_dict()) continue;
    const auto add = [&](PartKind kind, size_t& total) {
      if (marked != model.metadata.end() &&
          marked->second.find(text('\n', state.name, '\n')) != std::string::npos)
        return layout.private_indices.push_back(i);
      const auto size = static_cast<size_t>(state.value.size());
      layout.parts.push_back(
          {.name = state.name, .kind = kind, .state_index = i, .offset = total, .size = size});
      if (state.value.dtype() == DType::kFloat32 && std::ranges::count(tables, i) > 0)
        layout.parts.back().row_size = size / static_cast<size_t>(state.value.shape()[0]);
      total += size;
    };
    const bool floating = is_floating(state.value.dtype());
    const bool is_trained = state.kind == StateKind::kParameter && state.trainable && floating;
    if (state.kind == StateKind::kServed) {
      layout.parts.push_back({.name = state.name, .kind = PartKind::kServed, .state_index = i});
      layout.served_bytes += std::ssize(state.value.bytes());
    } else if (state.name.starts_with(kAveragedPrefix)) {
      add(PartKind::kValue, layout.values);
    } else if (is_trained || state.name.starts_with(kSharedPrefix)) {
      add(PartKind::kDifference, layout.differences);
    } else if (std::ranges::count(written, i) > 0) {
      add(floating ? PartKind::kValue : PartKind::kCounter, floating ? layout.values : layout.counters);
    }
  }
  return layout;
}

NamedTensors weights_of(const Model& model, const UpdateLayout& layout) {
  NamedTensors weights;
  for (const UpdatePart& part : layout.parts)
    weights.push_back({part.name, model.state[part.state_index].value});
  return weights;
}

void release_from_job(Model& model) {
  model.metadata.erase(kPrivateKey);
  for (StateTensor& state : model.state) {
    if (!state.is_held()) continue;
    state.kind = StateKind::kParameter;
    state.trainable = true;
  }
  std::erase_if(model.state, [](const StateTensor& state) { return state.name.starts_with(kSharedPrefix); });
}

void set_weights(Model& model, const UpdateLayout& layout, const NamedTensors& weights) {
  RP_CHECK(weights.size() == layout.parts.size());
  for (size_t i = 0; i < weights.size(); ++i)
    model.state[layout.parts[i].state_index].value = weights[i].tensor;
  release_from_job(model);
}

}  // namespace redpoll
