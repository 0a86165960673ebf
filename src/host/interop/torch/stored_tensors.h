// PyTorch stores a tensor as a strided view of a storage, which others may share. Here they become dense.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/tensor.h"
#include "device/formats/allowance.h"

namespace redpoll {

/// As the file describes it; nothing is checked yet.
struct StoredTensor {
  std::string name;
  std::string storage;
  DType dtype = DType::kFloat32;
  int64_t offset = 0;  // in elements, like the strides
  Shape shape;
  Shape strides;
  bool requires_grad = false;
  bool is_parameter = false;  // known only from a pickle
  size_t unsigned_width = 0;  // in bytes, if the elements are stored as uint16, uint32 or uint64
};

/// Names that stand for the very same elements are tied, and have one index.
struct TensorSet {
  struct Entry {
    std::string name;
    size_t index = 0;
    bool requires_grad = false;
    bool is_parameter = false;
  };

  std::vector<Entry> entries;
  std::vector<Tensor> tensors;
};

using StorageReader = std::function<Result<Bytes>(const std::string& storage)>;

/// Reads each storage once, and holds one at a time.
Result<TensorSet> load_tensors(const std::vector<StoredTensor>& stored, const StorageReader& read_storage,
                               Allowance& allowance);

/// With a copy under each tied name.
Result<NamedTensors> to_named_tensors(const TensorSet& set, Allowance& allowance);

}  // namespace redpoll
