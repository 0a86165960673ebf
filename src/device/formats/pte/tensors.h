// The tensors of a method: what they are, and where their bytes lie.
#pragma once

#include <compare>
#include <optional>
#include <string_view>
#include <vector>

#include "base/tensor.h"
#include "device/formats/pte/container.h"
#include "engine/model/program.h"

namespace redpoll::pte {

/// A location in a method's planned memory.
struct Address {
  uint32_t arena = 0;
  uint64_t offset = 0;

  auto operator<=>(const Address&) const = default;
};

/// A checked tensor entry. It refers to the file's bytes.
struct TensorInfo {
  DType dtype = DType::kFloat32;
  Shape shape;                     // for a bounded tensor, the upper bound
  std::vector<uint8_t> dim_order;  // from outermost to innermost
  std::optional<Address> address;
  uint32_t data_index = 0;  // 0 if the file has no bytes for it
  std::string_view name;    // most have none
  bool is_bounded = false;
  bool is_external = false;  // its bytes are in a .ptd file, under its name

  bool has_bytes() const { return is_external || data_index != 0; }
  uint64_t byte_size() const { return static_cast<uint64_t>(element_count(shape)) * size_of(dtype); }
  TensorSpec spec() const;
};

/// From PyTorch's ScalarType code.
Result<DType> dtype_from_code(int64_t code);
int8_t code_of(DType dtype);

/// The part of an entry that programs and .ptd files have in common.
Result<TensorInfo> read_layout(int64_t code, const flatbuffers::Vector<int32_t>* sizes,
                               const flatbuffers::Vector<uint8_t>* dim_order);
/// From bytes that lie as `info` says, in row-major order.
Result<Tensor> tensor_from(const TensorInfo& info, ByteView bytes);

/// The value at `slot` of the plan's values.
Result<const stored::EValue*> value_at(const stored::ExecutionPlan& plan, int64_t slot);
Result<TensorInfo> tensor_at(const stored::ExecutionPlan& plan, int64_t slot);

/// A constant or an initial value, in row-major order; zeros if the file has no bytes for it. Not for an
/// external tensor.
Result<Tensor> load_tensor(const Container& file, const TensorInfo& info);

}  // namespace redpoll::pte
