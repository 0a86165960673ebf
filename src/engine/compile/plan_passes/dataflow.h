// The dependencies between a plan's instructions: which write and which read each buffer. The fusion passes
// keep them up to date as they go.
#pragma once

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "engine/compile/plan.h"

namespace redpoll::compile {

/// A position is an index into `plan.steps`. Before scheduling, state is written last and every other buffer
/// is complete before its first reader. So an instruction may move down to just above the first reader of its
/// outputs.
class Dataflow {
 public:
  explicit Dataflow(Plan& plan) : plan_(plan), writers_(plan.buffers.size()), readers_(plan.buffers.size()) {
    for (size_t position = 0; position < plan.steps.size(); ++position) record(position);
    for (const PlanOutcome& outcome : plan.outcomes)
      readers_[outcome.access.buffer].push_back(plan.steps.size());
  }

  /// These know only arena buffers. An outcome counts as read at the position past the last step.
  const std::vector<size_t>& readers(BufferId buffer) const { return readers_[buffer]; }
  const std::vector<size_t>& writers(BufferId buffer) const { return writers_[buffer]; }

  /// The one instruction that writes this arena buffer, if only one does.
  std::optional<size_t> sole_writer(BufferId buffer) const {
    return writers_[buffer].size() == 1 ? std::optional(writers_[buffer][0]) : std::nullopt;
  }

  /// Whether all its writers come before `position`.
  bool is_ready_before(BufferId buffer, size_t position) const {
    return std::ranges::all_of(writers_[buffer], [&](size_t writer) { return writer < position; });
  }

  /// Whether the access is the whole of a buffer that is no outcome, and that only the instruction at
  /// `position` reads. Fusing that instruction with the writer then makes the buffer needless.
  bool is_private_to(const Access& access, size_t position) const {
    return plan_.covers(access) && !is_read_elsewhere(access.buffer, position);
  }

  /// Whether it is an outcome, or is read by any instruction but the one at `position`.
  bool is_read_elsewhere(BufferId buffer, size_t position) const {
    return std::ranges::any_of(readers_[buffer], [&](size_t reader) { return reader != position; });
  }

  bool can_move_down(size_t from, size_t to) const {
    return std::ranges::all_of(plan_.steps[from].outputs, [&](const Access& output) {
      return std::ranges::all_of(readers_[output.buffer], [&](size_t reader) { return reader >= to; });
    });
  }

  /// Replaces the instructions at `position` and `other` by `fused`, at `position`.
  void merge(size_t position, size_t other, Instruction fused) {
    remove(position);
    remove(other);
    plan_.steps[position] = std::move(fused);
    record(position);
  }

  void remove(size_t position) {
    const Instruction removed = std::exchange(plan_.steps[position], {});
    for (const Access& input : removed.inputs) std::erase(readers_[input.buffer], position);
    for (const Access& output : removed.outputs) std::erase(writers_[output.buffer], position);
  }

  /// Erases the removed instructions from the plan. This object may not be used afterwards.
  void finish() {
    std::erase_if(plan_.steps, [](const Instruction& instruction) { return instruction.outputs.empty(); });
  }

 private:
  void record(size_t position) {
    const auto note = [&](const std::vector<Access>& accesses, std::vector<std::vector<size_t>>& lists) {
      for (const Access& access : accesses) {
        if (plan_.buffers[access.buffer].space == Space::kArena) lists[access.buffer].push_back(position);
      }
    };
    note(plan_.steps[position].inputs, readers_);
    note(plan_.steps[position].outputs, writers_);
  }

  Plan& plan_;
  std::vector<std::vector<size_t>> writers_;  // of arena buffers only
  std::vector<std::vector<size_t>> readers_;
};

}  // namespace redpoll::compile
