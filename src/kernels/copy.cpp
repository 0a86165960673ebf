#include "kernels/copy.h"

#include <algorithm>

namespace redpoll::kernels {

Copy::Copy(const Loops& loops, Layout from, Strides to) : loops_(&loops) {
  if (from.integer) {  // moved as pairs of 32-bit words
    from.shape.push_back(2);
    for (Strides* strides : {&from.strides, &to}) {
      for (int64_t& stride : *strides) stride *= 2;
      strides->push_back(1);
    }
  }
  outer_ = LoopNest::over(from.shape, {from.strides, to}, order_of(to));
  const LoopNest::Loop columns = outer_.take_innermost();
  // If the source runs along another axis, pair that with the target's: the two make a transpose.
  const auto along_source = std::ranges::find(outer_.strides[0], 1);
  const LoopNest::Loop rows = columns.strides[0] > 1 && along_source != outer_.strides[0].end()
                                  ? outer_.take(static_cast<size_t>(along_source - outer_.strides[0].begin()))
                                  : outer_.take_innermost();
  matrix_ = {rows.size, columns.size, {rows.strides[0], columns.strides[0]}};
  to_ = {rows.strides[1], columns.strides[1]};
}

void Copy::operator()(const void* from, void* to) const {
  outer_.for_each<2>([&](const auto& at) {
    loops_->copy(static_cast<const float*>(from) + at[0], matrix_, static_cast<float*>(to) + at[1], to_);
  });
}

}  // namespace redpoll::kernels
