// A trainer's weights and buffers, in the layout that the kernels read. They are converted only on the way in
// and out.
#pragma once

#include <optional>
#include <vector>

#include "compile/layout.h"
#include "kernels/copy.h"
#include "program/model.h"
#include "runtime/block.h"

namespace redpoll::runtime {

class StateStore {
 public:
  /// Holds the values that `tensors` has.
  StateStore(const kernels::Loops& loops, const std::vector<StateTensor>& tensors,
             compile::StateLayout layout);

  const compile::StateLayout& layout() const { return layout_; }
  std::byte* data() const { return block_.data(); }
  /// With the room in which a tensor is rearranged on its way in or out.
  int64_t bytes() const { return block_.size() + staging_.size(); }
  int64_t offset_of(size_t index) const { return entries_[index].offset; }
  /// The trainable tensors come first and take this much, so the optimiser's state can mirror them.
  int64_t trainable_bytes() const { return trainable_bytes_; }

  /// Both convert between element types; the shape must be the tensor's.
  void write(size_t index, const Tensor& value);
  void read(size_t index, Tensor& out) const;

 private:
  struct Entry {
    int64_t offset = 0;
    DType stored = DType::kFloat32;
    std::optional<kernels::Copy> in;  // absent for a row-major tensor
    std::optional<kernels::Copy> out;
  };

  compile::StateLayout layout_;
  std::vector<Entry> entries_;
  MemoryBlock block_;
  MemoryBlock staging_;  // a row-major tensor on its way
  int64_t trainable_bytes_ = 0;
};

}  // namespace redpoll::runtime
