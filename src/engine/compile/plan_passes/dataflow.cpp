#include "engine/compile/plan_passes/dataflow.h"

#include <algorithm>

namespace redpoll::compile {

Dataflow::Dataflow(Plan& plan) : plan_(plan), writers_(plan.buffers.size()), readers_(plan.buffers.size()) {
  for (size_t position = 0; position < plan.steps.size(); ++position) record(position);
  for (const PlanOutcome& outcome : plan.outcomes)
    readers_[outcome.access.buffer].push_back(plan.steps.size());
}

std::optional<size_t> Dataflow::sole_writer(BufferId buffer) const {
  return writers_[buffer].size() == 1 ? std::optional(writers_[buffer][0]) : std::nullopt;
}

bool Dataflow::is_ready_before(BufferId buffer, size_t position) const {
  return std::ranges::all_of(writers_[buffer], [&](size_t writer) { return writer < position; });
}

bool Dataflow::is_read_elsewhere(BufferId buffer, size_t position) const {
  return std::ranges::any_of(readers_[buffer], [&](size_t reader) { return reader != position; });
}

bool Dataflow::can_move_down(size_t from, size_t to) const {
  return std::ranges::all_of(plan_.steps[from].outputs, [&](const Access& output) {
    return std::ranges::all_of(readers_[output.buffer], [&](size_t reader) { return reader >= to; });
  });
}

void Dataflow::merge(size_t position, size_t other, Instruction fused) {
  forget(position);
  remove(other);
  plan_.steps[position] = std::move(fused);
  record(position);
}

void Dataflow::remove(size_t position) {
  forget(position);
  plan_.steps[position] = {};
}

void Dataflow::finish() {
  std::erase_if(plan_.steps, [](const Instruction& instruction) { return instruction.outputs.empty(); });
}

void Dataflow::record(size_t position) {
  const auto note = [&](const std::vector<Access>& accesses, std::vector<std::vector<size_t>>& lists) {
    for (const Access& access : accesses) {
      if (plan_.buffers[access.buffer].space == Space::kArena) lists[access.buffer].push_back(position);
    }
  };
  note(plan_.steps[position].inputs, readers_);
  note(plan_.steps[position].outputs, writers_);
}

void Dataflow::forget(size_t position) {
  for (const Access& input : plan_.steps[position].inputs) std::erase(readers_[input.buffer], position);
  for (const Access& output : plan_.steps[position].outputs) std::erase(writers_[output.buffer], position);
}

}  // namespace redpoll::compile
