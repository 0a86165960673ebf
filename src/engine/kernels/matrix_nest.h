// A loop nest whose two innermost loops form a matrix, which one call of a vector loop handles. Threads split
// the outermost loop.
#pragma once

#include "engine/kernels/context.h"

namespace redpoll::kernels {

/// The offsets of the first `kTensors` tensors at one iteration of a nest.
template <size_t kTensors>
std::array<Index, kTensors> offsets_at(const LoopNest& nest, Index iteration) {
  std::array<Index, kTensors> offsets{};
  for (size_t loop = nest.sizes.size(); loop-- > 0; iteration /= nest.sizes[loop]) {
    for (size_t t = 0; t < kTensors; ++t) offsets[t] += iteration % nest.sizes[loop] * nest.strides[t][loop];
  }
  return offsets;
}

class MatrixNest {
 public:
  MatrixNest() = default;
  MatrixNest(LoopNest around, LoopNest::Loop matrix_rows, LoopNest::Loop matrix_columns)
      : rows(std::move(matrix_rows)), columns(std::move(matrix_columns)), outer_(std::move(around)) {
    if (!outer_.sizes.empty()) lead_ = outer_.take(0);
  }

  LoopNest::Loop rows;
  LoopNest::Loop columns;

  Index count() const { return lead_.size * element_count(outer_.sizes) * rows.size * columns.size; }
  Strided strides_of(size_t tensor) const { return {rows.strides[tensor], columns.strides[tensor]}; }
  /// How threads share the work if `tensor` is a sum with `floats` results.
  PartialSums sums_into(const Loops& loops, size_t tensor, Index floats, Index cost) const {
    if (divided().strides[tensor] != 0) return PartialSums::disjoint(loops, floats, cost);
    return {loops, floats, divided().size, cost};
  }

  /// Calls `visit(start_of, rows, columns)` for each matrix of the share, where `start_of(tensor)` is an
  /// offset.
  template <size_t kTensors, class Visitor>
  void for_each(const Share& share, Visitor visit) const {
    const LoopNest::Loop& loop = divided();
    const Range range = share.of(loop.size, &loop == &columns ? kLineFloats : 1);
    if (range.empty()) return;
    const Index end = &loop == &lead_ ? range.end : range.first + 1;
    for (Index iteration = range.first; iteration < end; ++iteration) {
      outer_.for_each<kTensors>([&](const auto& at) {
        visit([&](size_t tensor) { return at[tensor] + iteration * loop.strides[tensor]; },
              &loop == &rows ? range.size() : rows.size, &loop == &columns ? range.size() : columns.size);
      });
    }
  }

 private:
  /// The loop that threads split: the outermost with more than one iteration.
  const LoopNest::Loop& divided() const { return lead_.size > 1 ? lead_ : rows.size > 1 ? rows : columns; }

  LoopNest::Loop lead_;
  LoopNest outer_;
};

}  // namespace redpoll::kernels
