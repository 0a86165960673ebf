#include "engine/kernels/matrix_nest.h"

namespace redpoll::kernels {

Sweep::Sweep(LoopNest around, LoopNest::Loop matrix_rows, LoopNest::Loop matrix_columns)
    : rows(std::move(matrix_rows)), columns(std::move(matrix_columns)), outer_(std::move(around)) {
  if (!outer_.sizes.empty()) lead_ = outer_.take(0);
}

PartialSums Sweep::sums_into(const Loops& loops, size_t tensor, Index floats, Index cost) const {
  if (divided().strides[tensor] != 0) return PartialSums::disjoint(loops, floats, cost);
  return {loops, floats, divided().size, cost};
}

}  // namespace redpoll::kernels
