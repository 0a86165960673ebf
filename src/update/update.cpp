#include "update/update.h"

#include <unordered_set>

namespace redpoll {

int64_t UpdateLayout::bytes() const {
  return static_cast<int64_t>((differences + values) * sizeof(float) + counters * sizeof(int64_t));
}

UpdateLayout update_layout(const Model& model) {
  std::unordered_set<std::string_view> written;
  for (const ProgramOutput* output : outputs_of(model.training, OutputRole::kStateUpdate)) {
    written.insert(output->name);
  }

  UpdateLayout layout;
  size_t weight_index = 0;
  for (size_t i = 0; i < model.state.size(); ++i) {
    const StateTensor& state = model.state[i];
    if (!state.in_state_dict()) continue;
    const auto add = [&](PartKind kind, size_t& total) {
      const auto size = static_cast<size_t>(state.value.size());
      layout.parts.push_back({state.name, kind, i, weight_index, total, size});
      total += size;
    };
    const bool floating = is_floating(state.value.dtype());
    if (state.kind == StateKind::kParameter && state.trainable && floating) {
      add(PartKind::kDifference, layout.differences);
    } else if (written.contains(state.name)) {
      add(floating ? PartKind::kValue : PartKind::kCounter, floating ? layout.values : layout.counters);
    }
    ++weight_index;
  }
  return layout;
}

NamedTensors weights_of(const Model& model) {
  NamedTensors weights;
  for (const StateTensor& state : model.state) {
    if (state.in_state_dict()) weights.push_back({state.name, state.value});
  }
  return weights;
}

}  // namespace redpoll
