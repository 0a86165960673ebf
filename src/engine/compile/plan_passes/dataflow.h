// The dependencies between a plan's instructions: which write and which read each buffer. The fusion passes
// keep them up to date as they go.
#pragma once

#include <optional>
#include <vector>

#include "engine/compile/plan.h"

namespace redpoll::compile {

/// A position is an index into `plan.steps`. Before scheduling, state is written last and every other buffer
/// is complete before its first reader. So an instruction may move down to just above the first reader of its
/// outputs.
class Dataflow {
 public:
  explicit Dataflow(Plan& plan);

  /// These know only arena buffers. An outcome counts as read at the position past the last step.
  const std::vector<size_t>& readers(BufferId buffer) const { return readers_[buffer]; }
  const std::vector<size_t>& writers(BufferId buffer) const { return writers_[buffer]; }
  /// The one instruction that writes this arena buffer, if only one does.
  std::optional<size_t> sole_writer(BufferId buffer) const;
  /// Whether all its writers come before `position`.
  bool is_ready_before(BufferId buffer, size_t position) const;
  /// Whether it is an outcome, or is read by any instruction but the one at `position`.
  bool is_read_elsewhere(BufferId buffer, size_t position) const;
  bool can_move_down(size_t from, size_t to) const;

  /// Replaces the instructions at `position` and `other` by `fused`, at `position`.
  void merge(size_t position, size_t other, Instruction fused);
  void remove(size_t position);
  /// Erases the removed instructions from the plan. This object may not be used afterwards.
  void finish();

 private:
  void record(size_t position);
  void forget(size_t position);

  Plan& plan_;
  std::vector<std::vector<size_t>> writers_;  // of arena buffers only
  std::vector<std::vector<size_t>> readers_;
};

}  // namespace redpoll::compile
