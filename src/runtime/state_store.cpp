#include "runtime/state_store.h"

#include <algorithm>

namespace redpoll::runtime {

StateStore::StateStore(const kernels::Loops& loops, const std::vector<StateTensor>& tensors,
                       compile::StateLayout layout)
    : layout_(std::move(layout)), entries_(tensors.size()) {
  int64_t end = 0;
  int64_t largest_rearranged = 0;
  const auto place = [&](size_t index) {
    const Tensor& tensor = tensors[index].value;
    Entry& entry = entries_[index];
    entry.offset = end;
    entry.stored = compile::stored_as(graph::computed_as(tensor.dtype()));
    const int64_t bytes = tensor.size() * static_cast<int64_t>(size_of(entry.stored));
    end += compile::aligned(bytes);

    const Strides outside = row_major_strides(tensor.shape());
    const Strides inside = dense_strides(tensor.shape(), layout_[index]);
    if (inside == outside || bytes == 0) return;
    const bool integer = entry.stored == graph::kInt;
    entry.in.emplace(loops, kernels::Layout{tensor.shape(), outside, integer}, inside);
    entry.out.emplace(loops, kernels::Layout{tensor.shape(), inside, integer}, outside);
    largest_rearranged = std::max(largest_rearranged, bytes);
  };
  for (const bool trainable : {true, false}) {
    for (size_t index = 0; index < tensors.size(); ++index) {
      if (tensors[index].trainable == trainable) place(index);
    }
    if (trainable) trainable_bytes_ = end;
  }
  block_ = MemoryBlock(end);
  staging_ = MemoryBlock(largest_rearranged);
  for (size_t index = 0; index < tensors.size(); ++index) write(index, tensors[index].value);
}

void StateStore::write(size_t index, const Tensor& value) {
  const Entry& entry = entries_[index];
  std::byte* home = data() + entry.offset;
  convert_elements(value.bytes().data(), value.dtype(), entry.in ? staging_.data() : home, entry.stored,
                   static_cast<size_t>(value.size()));
  if (entry.in) (*entry.in)(staging_.data(), home);
}

void StateStore::read(size_t index, Tensor& out) const {
  const Entry& entry = entries_[index];
  const std::byte* home = data() + entry.offset;
  if (entry.out) (*entry.out)(home, staging_.data());
  convert_elements(entry.out ? staging_.data() : home, entry.stored, out.bytes().data(), out.dtype(),
                   static_cast<size_t>(out.size()));
}

}  // namespace redpoll::runtime
