#include "engine/runtime/state_store.h"

#include <algorithm>

namespace redpoll::runtime {

StateStore::StateStore(const kernels::Loops& loops, const std::vector<StateTensor>& tensors,
                       compile::StateLayout layout)
    : layout_(std::move(layout)), entries_(tensors.size()) {
  int64_t end = 0;
  int64_t largest_tail = 0;
  const auto add_entry = [&](size_t index) {
    const Tensor& tensor = tensors[index].value;
    Entry& entry = entries_[index];
    entry.offset = end;
    entry.stored = compile::stored_as(tensor.dtype());
    const int64_t bytes = tensor.size() * compile::element_bytes(entry.stored);
    end += compile::aligned(bytes);

    const Strides outside = row_major_strides(tensor.shape());
    const Strides inside = dense_strides(tensor.shape(), layout_[index]);
    if (inside == outside || bytes == 0) return;
    plan_copies(loops, tensor.shape(), inside, entry);
    largest_tail = std::max(largest_tail, bytes - entry.head_bytes);
  };
  for (const bool trainable : {true, false}) {
    for (size_t index = 0; index < tensors.size(); ++index) {
      if (tensors[index].trainable == trainable) add_entry(index);
    }
    if (trainable) trainable_bytes_ = end;
  }
  block_ = MemoryBlock(end);
  staging_ = MemoryBlock(largest_tail);
  for (size_t index = 0; index < tensors.size(); ++index) write(index, tensors[index].value);
}

void StateStore::plan_copies(const kernels::Loops& loops, const Shape& shape, const Strides& inside,
                             Entry& entry) {
  const int64_t element_bytes = compile::element_bytes(entry.stored);
  const Strides outside = row_major_strides(shape);
  entry.out.emplace(loops, kernels::Layout{shape, inside, entry.stored}, outside);

  const auto axis = std::ranges::max_element(outside) - outside.begin();
  const int64_t row_bytes = outside[axis] * element_bytes;
  Shape head = shape;
  Shape tail = shape;
  tail[axis] = std::min<int64_t>(shape[axis], kernels::ceil_div(kernels::kOverread, row_bytes));
  head[axis] -= tail[axis];
  if (head[axis] > 0) entry.head_in.emplace(loops, kernels::Layout{head, outside, entry.stored}, inside);
  entry.tail_in.emplace(loops, kernels::Layout{tail, outside, entry.stored}, inside);
  entry.head_bytes = head[axis] * row_bytes;
  entry.tail_offset = head[axis] * inside[axis] * element_bytes;
}

void StateStore::write(size_t index, const Tensor& value, std::byte* mirror) {
  const Entry& entry = entries_[index];
  std::byte* location = (mirror != nullptr ? mirror : data()) + entry.offset;
  const std::span<const std::byte> given = value.bytes();
  if (!entry.out)
    return convert_elements(given.data(), value.dtype(), location, entry.stored,
                            static_cast<size_t>(value.size()));
  if (value.dtype() != entry.stored) return write(index, Tensor(value.view(), entry.stored), mirror);
  if (entry.head_in) (*entry.head_in)(given.data(), location);
  std::copy(given.begin() + entry.head_bytes, given.end(), staging_.data());
  (*entry.tail_in)(staging_.data(), location + entry.tail_offset);
}

void StateStore::read(size_t index, Tensor& out) const {
  const Entry& entry = entries_[index];
  const std::byte* location = data() + entry.offset;
  if (!entry.out)
    return convert_elements(location, entry.stored, out.bytes().data(), out.dtype(),
                            static_cast<size_t>(out.size()));
  if (out.dtype() == entry.stored) return (*entry.out)(location, out.bytes().data());
  Tensor stored(entry.stored, out.shape());
  read(index, stored);
  out = Tensor(stored.view(), out.dtype());
}

}  // namespace redpoll::runtime
