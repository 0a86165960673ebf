#include "host/interop/torch/stored_tensors.h"

#include <numeric>
#include <tuple>

#include "base/strides.h"
#include "base/utf8.h"
#include "device/formats/elements.h"

namespace redpoll {
namespace {

// Tensors with equal keys are the very same elements.
auto view_key(const StoredTensor& tensor) {
  return std::tie(tensor.storage, tensor.dtype, tensor.unsigned_width, tensor.offset, tensor.shape,
                  tensor.strides);
}

size_t stored_width(const StoredTensor& tensor) {
  return tensor.unsigned_width > 0 ? tensor.unsigned_width : size_of(tensor.dtype);
}

// The strides, with 0 for an axis of size 1, once every element is known to lie in the storage.
Result<Strides> checked_strides(const StoredTensor& tensor, size_t storage_bytes) {
  if (storage_bytes == 0) {
    return invalid("its elements were not saved, as happens to a module on the meta device or with fake ",
                   "tensors; export it with real weights");
  }
  const auto capacity = static_cast<int64_t>(storage_bytes / stored_width(tensor));
  bool fits = tensor.strides.size() == tensor.shape.size() && tensor.offset >= 0 && tensor.offset < capacity;
  int64_t room = fits ? capacity - 1 - tensor.offset : 0;
  Strides strides(tensor.shape.size());
  for (size_t axis = 0; fits && axis < strides.size(); ++axis) {
    const int64_t steps = tensor.shape[axis] - 1;
    if (steps == 0) continue;
    strides[axis] = tensor.strides[axis];
    fits = strides[axis] >= 0 && strides[axis] <= room / steps;
    if (fits) room -= strides[axis] * steps;
  }
  if (fits) return strides;
  return invalid("damaged: shape ", tensor.shape, " with strides ", tensor.strides, " and offset ",
                 tensor.offset, " overruns its storage of ", capacity, " elements");
}

Result<Tensor> make_dense(const StoredTensor& stored, ByteView storage, Allowance& allowance) {
  const auto count = static_cast<size_t>(RP_TRY(checked_element_count(stored.shape)));
  if (count == 0) return Tensor(stored.dtype, stored.shape);
  const Strides strides = RP_TRY(checked_strides(stored, storage.size()));
  const size_t width = stored_width(stored);
  RP_TRY(allowance.spend(count * size_of(stored.dtype)));
  const ByteView first = storage.subspan(stored.offset * width);
  const bool is_dense = strides == row_major_strides(stored.shape);
  const Bytes gathered = is_dense ? Bytes() : gather_elements(stored.shape, strides, first, width);
  return tensor_from_elements(stored.dtype, stored.unsigned_width, stored.shape,
                              is_dense ? first.first(count * width) : gathered);
}

}  // namespace

Result<TensorSet> load_tensors(const std::vector<StoredTensor>& stored, const StorageReader& read_storage,
                               Allowance& allowance) {
  std::vector<size_t> order(stored.size());
  std::iota(order.begin(), order.end(), size_t{0});
  std::ranges::sort(order, {}, [&](size_t i) { return view_key(stored[i]); });

  TensorSet set;
  set.entries.resize(stored.size());
  Bytes storage;
  const StoredTensor* previous = nullptr;
  for (const size_t i : order) {
    const StoredTensor& tensor = stored[i];
    RP_TRY(check_utf8(tensor.name, "a tensor's name"));
    if (previous == nullptr || previous->storage != tensor.storage) {
      storage = RP_TRY(read_storage(tensor.storage).within("tensor ", quote(tensor.name)));
    }
    // Empty tensors can share a storage without being tied.
    if (previous == nullptr || view_key(*previous) != view_key(tensor) || set.tensors.back().size() == 0) {
      set.tensors.push_back(
          RP_TRY(make_dense(tensor, storage, allowance).within("tensor ", quote(tensor.name))));
    }
    set.entries[i] = {.name = tensor.name,
                      .index = set.tensors.size() - 1,
                      .requires_grad = tensor.requires_grad,
                      .is_parameter = tensor.is_parameter};
    previous = &tensor;
  }
  return set;
}

Result<NamedTensors> to_named_tensors(const TensorSet& set, Allowance& allowance) {
  NamedTensors named;
  for (const TensorSet::Entry& entry : set.entries) {
    RP_TRY(allowance.spend(set.tensors[entry.index].bytes().size()));
    named.push_back({entry.name, set.tensors[entry.index]});
  }
  return named;
}

}  // namespace redpoll
