// Who writes and who reads each buffer, kept up to date while instructions are fused.
#pragma once

#include <optional>
#include <vector>

#include "engine/compile/plan.h"

namespace redpoll::compile {

/// Positions are in `plan.steps`. Until scheduling, state is written last and every other buffer is whole
/// before its first reader, so an instruction may move down to just above the first reader of its outputs.
class Dataflow {
 public:
  explicit Dataflow(Plan& plan);

  /// Of an arena buffer. The caller, who reads the outcomes, is a reader past the last step.
  const std::vector<size_t>& readers(BufferId buffer) const { return readers_[buffer]; }
  const std::vector<size_t>& writers(BufferId buffer) const { return writers_[buffer]; }
  /// The one instruction that writes this arena buffer, if only one does.
  std::optional<size_t> sole_writer(BufferId buffer) const;
  bool is_ready_before(BufferId buffer, size_t position) const;
  /// Whether any instruction but the one at `position` reads it, or the caller does.
  bool is_read_elsewhere(BufferId buffer, size_t position) const;
  bool can_move_down(size_t from, size_t to) const;

  /// Replaces the instructions at `position` and `other` by `fused`, at `position`.
  void merge(size_t position, size_t other, Instruction fused);
  void remove(size_t position);
  /// Closes the gaps that merging left. The positions held here are void afterwards.
  void finish();

 private:
  void record(size_t position);
  void forget(size_t position);

  Plan& plan_;
  std::vector<std::vector<size_t>> writers_;  // of arena buffers only
  std::vector<std::vector<size_t>> readers_;
};

}  // namespace redpoll::compile
