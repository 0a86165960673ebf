// Loops around a matrix, which threads divide.
#pragma once

#include "engine/kernels/context.h"

namespace redpoll::kernels {

/// Where each of the first `kTensors` tensors is at one turn of a nest.
template <size_t kTensors>
std::array<Index, kTensors> offsets_at(const LoopNest& nest, Index turn) {
  std::array<Index, kTensors> offsets{};
  for (size_t loop = nest.sizes.size(); loop-- > 0; turn /= nest.sizes[loop]) {
    for (size_t t = 0; t < kTensors; ++t) offsets[t] += turn % nest.sizes[loop] * nest.strides[t][loop];
  }
  return offsets;
}

class Sweep {
 public:
  Sweep() = default;
  Sweep(LoopNest around, LoopNest::Loop matrix_rows, LoopNest::Loop matrix_columns);

  LoopNest::Loop rows;
  LoopNest::Loop columns;

  Index count() const { return lead_.size * element_count(outer_.sizes) * rows.size * columns.size; }
  Strided strides_of(size_t tensor) const { return {rows.strides[tensor], columns.strides[tensor]}; }
  /// For when one of the tensors holds `floats` sums.
  PartialSums sums_into(const Loops& loops, size_t tensor, Index floats, Index cost) const;

  /// Calls `visit(start_of, rows, columns)` for each matrix of the share, where `start_of(tensor)` is an
  /// offset.
  template <size_t kTensors, class Visitor>
  void for_each(const Share& share, Visitor visit) const {
    const LoopNest::Loop& loop = divided();
    const Range range = share.of(loop.size, &loop == &columns ? kLineFloats : 1);
    if (range.empty()) return;
    const Index end = &loop == &lead_ ? range.end : range.first + 1;
    for (Index turn = range.first; turn < end; ++turn) {
      outer_.for_each<kTensors>([&](const auto& at) {
        visit([&](size_t tensor) { return at[tensor] + turn * loop.strides[tensor]; },
              &loop == &rows ? range.size() : rows.size, &loop == &columns ? range.size() : columns.size);
      });
    }
  }

 private:
  /// The outermost.
  const LoopNest::Loop& divided() const { return lead_.size > 1 ? lead_ : rows.size > 1 ? rows : columns; }

  LoopNest::Loop lead_;
  LoopNest outer_;
};

}  // namespace redpoll::kernels
