#include "host/interop/torch/pickled_tensors.h"

#include <array>

namespace redpoll {
namespace {

using Kind = PickleObject::Kind;
using Items = std::span<const PickleObject* const>;

// A parameter or a tensor with Python attributes, which are ignored.
constexpr std::string_view kRebuildParameterWithState = "torch._utils._rebuild_parameter_with_state";
constexpr std::string_view kRebuildTensorWithState = "torch._tensor._rebuild_from_type_v2";
// For the element types that have no class of storage. Its seventh argument is the type.
constexpr std::string_view kRebuildTypedTensor = "torch._utils._rebuild_tensor_v3";

struct StorageClass {
  std::string_view name;
  DType dtype;
};

constexpr auto kStorageClasses = std::to_array<StorageClass>({
    {"torch.FloatStorage", DType::kFloat32},
    {"torch.DoubleStorage", DType::kFloat64},
    {"torch.HalfStorage", DType::kFloat16},
    {"torch.BFloat16Storage", DType::kBFloat16},
    {"torch.LongStorage", DType::kInt64},
    {"torch.IntStorage", DType::kInt32},
    {"torch.ShortStorage", DType::kInt16},
    {"torch.CharStorage", DType::kInt8},
    {"torch.ByteStorage", DType::kUInt8},
    {"torch.BoolStorage", DType::kBool},
});

struct NamedWidth {
  std::string_view name;
  size_t width;
};

constexpr auto kUnsignedTypes =
    std::to_array<NamedWidth>({{"torch.uint16", 2}, {"torch.uint32", 4}, {"torch.uint64", 8}});

// The other classes of storage whose elements are wider than a byte.
constexpr auto kOtherStorageClasses = std::to_array<NamedWidth>(
    {{"torch.ComplexFloatStorage", 8}, {"torch.ComplexDoubleStorage", 16}, {"torch.QInt32Storage", 4}});

// The element types that EXIR has and we lack, and its tensors without elements.
constexpr auto kUnreadableGlobals = std::to_array<std::string_view>(
    {"torch.ComplexFloatStorage", "torch.ComplexDoubleStorage", "torch.complex32", "torch.uint16",
     "torch.float8_e5m2", "torch.float8_e4m3fn", "_codecs.encode",
     "executorch.exir.serde.export_serialize._reconstruct_fake_tensor"});

// The last two go with element types that we lack. Letting them pass makes the refusal name the type.
constexpr auto kTensorGlobals = std::to_array<std::string_view>(
    {kRebuildTensor, kRebuildParameter, kRebuildParameterWithState, kRebuildTensorWithState, "torch.Tensor",
     kRebuildTypedTensor, "torch.storage.UntypedStorage"});

Error malformed() { return invalid("damaged: the pickle does not describe a tensor as PyTorch does"); }

// The items of a tuple that starts with these kinds.
Result<Items> tuple_of(const PickleObject& object, std::initializer_list<Kind> kinds) {
  if (object.kind != Kind::kTuple || object.items.size() < kinds.size()) return malformed();
  const Items items = object.items;
  if (!std::ranges::equal(items.first(kinds.size()), kinds, {}, &PickleObject::kind)) return malformed();
  return items;
}

Result<Shape> integers_of(const PickleObject& tuple) {
  if (tuple.items.size() > kMaxRank) {
    return invalid("it has ", tuple.items.size(), " dimensions; the limit is ", kMaxRank);
  }
  Shape numbers;
  for (const PickleObject* item : tuple.items) {
    if (item->kind != Kind::kInteger) return malformed();
    numbers.push_back(item->number);
  }
  return numbers;
}

// `name` is that of a class of storage, or of an element type.
Status set_element_type(StoredTensor& tensor, std::string_view name) {
  if (const auto* own = std::ranges::find(kStorageClasses, name, &StorageClass::name);
      own != kStorageClasses.end()) {
    tensor.dtype = own->dtype;
    return {};
  }
  const auto* wide = std::ranges::find(kUnsignedTypes, name, &NamedWidth::name);
  if (wide == kUnsignedTypes.end()) return unsupported("elements of ", quote(name), " are not supported");
  tensor.dtype = DType::kInt64;
  tensor.unsigned_width = wide->width;
  return {};
}

Result<StoredTensor> plain_tensor(const PickleObject& function, const PickleObject& arguments) {
  const bool is_typed = function.text == kRebuildTypedTensor;
  if (function.text != kRebuildTensor && !is_typed)
    return unsupported("it is made by ", quote(function.text), ", but only plain, dense tensors are read");
  const Items given = RP_TRY(
      tuple_of(arguments, {Kind::kPersistent, Kind::kInteger, Kind::kTuple, Kind::kTuple, Kind::kInteger}));
  if (is_typed && given.size() < 7) return malformed();
  // One more argument marks a view whose sign is still to be flipped.
  if (given.size() > (is_typed ? 7 : 6))
    return unsupported("it is a negated or conjugated view; save a clone of it");
  const PickledStorage storage = RP_TRY(storage_of(*given[0]));
  StoredTensor tensor{.storage = std::string(storage.key), .offset = given[1]->number};
  RP_TRY(set_element_type(tensor, is_typed ? given[6]->text : storage.type));
  tensor.shape = RP_TRY(integers_of(*given[2]));
  tensor.strides = RP_TRY(integers_of(*given[3]));
  tensor.requires_grad = given[4]->number != 0;
  return tensor;
}

}  // namespace

bool is_tensor_global(std::string_view global) {
  return std::ranges::count(kTensorGlobals, global) > 0 ||
         std::ranges::count(kStorageClasses, global, &StorageClass::name) > 0;
}

bool is_any_tensor_global(std::string_view global) {
  return is_tensor_global(global) || std::ranges::count(kUnreadableGlobals, global) > 0;
}

std::string_view storage_class_of(DType dtype) {
  return std::ranges::find(kStorageClasses, dtype, &StorageClass::dtype)->name;
}

Result<PickledStorage> storage_of(const PickleObject& persistent) {
  const Items id = RP_TRY(tuple_of(*persistent.items[0], {Kind::kText, Kind::kGlobal, Kind::kText}));
  PickledStorage storage{.key = id[2]->text, .type = id[1]->text, .width = 1};
  for (const StorageClass& own : kStorageClasses) {
    if (own.name == storage.type) storage.width = size_of(own.dtype);
  }
  for (const NamedWidth& other : kOtherStorageClasses) {
    if (other.name == storage.type) storage.width = other.width;
  }
  return storage;
}

bool is_tensor_call(const PickleObject& object) {
  if (object.kind != Kind::kCall) return false;
  const std::string_view function = object.items[0]->text;
  return function.starts_with("torch._utils._rebuild_") || function == kRebuildTensorWithState;
}

bool is_readable_tensor(const PickleObject& object) {
  if (object.kind != Kind::kCall || object.items[0]->text != kRebuildTensor) return false;
  const Items given = object.items[1]->items;
  if (given.empty() || given[0]->kind != Kind::kPersistent) return true;  // damaged, as reading it will say
  const Items id = given[0]->items[0]->items;
  return given.size() <= 6 && (id.size() < 2 || !id[1]->text.starts_with("torch.Complex"));
}

Result<StoredTensor> tensor_of(const PickleObject& call) {
  const PickleObject& function = *call.items[0];
  const PickleObject& arguments = *call.items[1];
  if (function.text == kRebuildTensorWithState) {
    const Items given = RP_TRY(tuple_of(arguments, {Kind::kGlobal, Kind::kGlobal, Kind::kTuple}));
    return plain_tensor(*given[0], *given[2]);
  }
  if (function.text != kRebuildParameter && function.text != kRebuildParameterWithState) {
    return plain_tensor(function, arguments);
  }
  const Items given = RP_TRY(tuple_of(arguments, {Kind::kCall, Kind::kInteger}));
  StoredTensor tensor = RP_TRY(plain_tensor(*given[0]->items[0], *given[0]->items[1]));
  tensor.requires_grad = given[1]->number != 0;
  tensor.is_parameter = true;
  return tensor;
}

Status spend_on(const StoredTensor& tensor, Allowance& allowance) {
  return allowance.spend(sizeof(tensor) + 2 * kMaxRank * sizeof(int64_t) + tensor.name.size() +
                         2 * tensor.storage.size());
}

}  // namespace redpoll
