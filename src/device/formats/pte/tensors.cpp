#include "device/formats/pte/tensors.h"

#include <algorithm>
#include <numeric>
#include "device/formats/elements.h"

namespace redpoll::pte {
namespace {

constexpr size_t kMaxNameBytes = 4096;  // since any number of tensors may share one

Status check_supported(const stored::Tensor& tensor) {
  if (tensor.layout() != stored::Layout::Strided) return unsupported("sparse tensors are not supported");
  if (tensor.shape_dynamism() == stored::ShapeDynamism::Unbounded) {
    return unsupported("a size has no upper bound; give each dynamic size a maximum");
  }
  if (tensor.storage_offset() != 0) return invalid("damaged: the storage offset is not 0");
  return {};
}

Result<std::vector<uint8_t>> read_dim_order(const flatbuffers::Vector<uint8_t>* dim_order, size_t rank) {
  std::vector<uint8_t> axes(rank);
  std::iota(axes.begin(), axes.end(), uint8_t{0});
  if (length_of(dim_order) == axes.size()) {
    std::vector<uint8_t> order = numbers_of(dim_order);
    if (std::ranges::is_permutation(order, axes)) return order;
  }
  return invalid("damaged: dim_order does not list each of the ", axes.size(), " dimensions once");
}

Result<Address> read_address(const stored::ExecutionPlan& plan, const stored::AllocationDetails& allocation,
                             uint64_t size) {
  const Address address{allocation.memory_id(),
                        uint64_t{allocation.memory_offset_high()} << 32U | allocation.memory_offset_low()};
  if (address.arena == 0 || address.arena >= length_of(plan.non_const_buffer_sizes())) {
    return invalid("damaged: there is no arena ", address.arena);
  }
  const auto capacity =
      static_cast<uint64_t>(std::max<int64_t>(number_at(plan.non_const_buffer_sizes(), address.arena), 0));
  if (address.offset > capacity || size > capacity - address.offset) {
    return invalid("damaged: ", size, " bytes at offset ", address.offset, " do not fit an arena of ",
                   capacity);
  }
  return address;
}

Result<TensorInfo> read_info(const stored::ExecutionPlan& plan, const stored::Tensor& tensor) {
  RP_TRY(check_supported(tensor));
  TensorInfo info =
      RP_TRY(read_layout(static_cast<int64_t>(tensor.scalar_type()), tensor.sizes(), tensor.dim_order()));
  if (tensor.allocation_info() != nullptr) {
    info.address = RP_TRY(read_address(plan, *tensor.allocation_info(), info.byte_size()));
  }
  info.data_index = tensor.data_buffer_idx();
  info.is_bounded = tensor.shape_dynamism() == stored::ShapeDynamism::Bounded;
  if (const stored::ExtraTensorInfo* extra = tensor.extra_tensor_info()) {
    info.name = view_of(extra->fully_qualified_name());
    if (info.name.size() > kMaxNameBytes)
      return invalid("a tensor's name is longer than ", kMaxNameBytes, " bytes");
    info.is_external = extra->location() != stored::TensorLocation::InFile;
  }
  return info;
}

}  // namespace

TensorSpec TensorInfo::spec() const {
  TensorSpec fixed{dtype, {}};
  for (const int64_t size : shape) fixed.shape.push_back({size});
  return fixed;
}

Result<DType> dtype_from_code(int64_t code) {
  using stored::ScalarType;
  if (code < 0 || code > static_cast<int64_t>(ScalarType::MAX))
    return invalid("damaged: unknown element type ", code);
  const auto type = static_cast<ScalarType>(code);
  switch (type) {
    case ScalarType::UInt8: return DType::kUInt8;
    case ScalarType::Int8: return DType::kInt8;
    case ScalarType::Int16: return DType::kInt16;
    case ScalarType::Int32: return DType::kInt32;
    case ScalarType::Int64: return DType::kInt64;
    case ScalarType::Float16: return DType::kFloat16;
    case ScalarType::Float32: return DType::kFloat32;
    case ScalarType::Float64: return DType::kFloat64;
    case ScalarType::Bool: return DType::kBool;
    case ScalarType::BFloat16: return DType::kBFloat16;
    default:
      return unsupported("element type ", code, " ", quote(EnumNameScalarType(type)), " is not supported");
  }
}

int8_t code_of(DType dtype) {
  for (const stored::ScalarType type : stored::EnumValuesScalarType()) {
    const Result<DType> known = dtype_from_code(static_cast<int64_t>(type));
    if (known.ok() && *known == dtype) return static_cast<int8_t>(type);
  }
  abort_on_bug("every dtype has a code", __FILE__, __LINE__);
}

Result<TensorInfo> read_layout(int64_t code, const flatbuffers::Vector<int32_t>* sizes,
                               const flatbuffers::Vector<uint8_t>* dim_order) {
  if (length_of(sizes) > kMaxRank) {
    return invalid("a tensor has ", length_of(sizes), " dimensions; the limit is ", kMaxRank);
  }
  TensorInfo info;
  info.dtype = RP_TRY(dtype_from_code(code));
  for (const int32_t size : numbers_of(sizes)) info.shape.push_back(size);
  RP_TRY(checked_element_count(info.shape));
  info.dim_order = RP_TRY(read_dim_order(dim_order, info.shape.size()));
  return info;
}

Result<const stored::EValue*> value_at(const stored::ExecutionPlan& plan, int64_t slot) {
  const stored::EValue* value = RP_TRY(table_at(plan.values(), slot, "value"));
  // The verifier passes a union that has an unknown tag, or a tag and no table.
  const stored::KernelTypes type = value->val_type();
  if (type == stored::KernelTypes::NONE || type > stored::KernelTypes::MAX || value->val() == nullptr) {
    return invalid("damaged: value ", slot, " is empty or of an unknown kind");
  }
  return value;
}

Result<TensorInfo> tensor_at(const stored::ExecutionPlan& plan, int64_t slot) {
  const stored::Tensor* tensor = RP_TRY(value_at(plan, slot))->val_as_Tensor();
  if (tensor == nullptr) return invalid("damaged: value ", slot, " should be a tensor");
  return read_info(plan, *tensor).within("value ", slot);
}

Result<Tensor> load_tensor(const Container& file, const TensorInfo& info) {
  if (info.data_index == 0 || info.byte_size() == 0) return Tensor(info.dtype, info.shape);
  const ByteView bytes = RP_TRY(info.address ? file.initial_bytes(info.data_index, info.byte_size())
                                             : file.constant_bytes(info.data_index, info.byte_size()));
  return tensor_from(info, bytes);
}

Result<Tensor> tensor_from(const TensorInfo& info, ByteView bytes) {
  Tensor tensor = RP_TRY(Tensor::from_bytes(info.dtype, info.shape, bytes));
  if (std::ranges::is_sorted(info.dim_order) || tensor.size() == 0) return tensor;
  const Strides strides = dense_strides(info.shape, {info.dim_order.begin(), info.dim_order.end()});
  return Tensor::from_bytes(info.dtype, info.shape,
                            gather_elements(info.shape, strides, bytes, size_of(info.dtype)));
}

}  // namespace redpoll::pte
