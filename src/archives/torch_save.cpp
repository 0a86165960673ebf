#include "archives/torch_save.h"

#include <array>
#include <map>

#include "archives/pickle.h"
#include "formats/sniff.h"

namespace redpoll {
namespace {

using Kind = PickleObject::Kind;
using Items = std::span<const PickleObject* const>;

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildParameter = "torch._utils._rebuild_parameter";
// A parameter or a tensor with Python attributes, which are ignored.
constexpr std::string_view kRebuildParameterWithState = "torch._utils._rebuild_parameter_with_state";
constexpr std::string_view kRebuildTensorWithState = "torch._tensor._rebuild_from_type_v2";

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

constexpr auto kCheckpointKeys =
    std::to_array<std::string_view>({"state_dict", "model_state_dict", "model", "model_state", "net"});

Result<Pickle> read_tensor_pickle(ByteReader& reader) {
  // The last two go with element types that we lack. Letting them pass makes the refusal name the type.
  std::vector<std::string_view> allowed = {kRebuildTensor,
                                           kRebuildParameter,
                                           kRebuildParameterWithState,
                                           kRebuildTensorWithState,
                                           "torch.Tensor",
                                           "torch._utils._rebuild_tensor_v3",
                                           "torch.storage.UntypedStorage"};
  for (const StorageClass& storage : kStorageClasses) allowed.push_back(storage.name);
  return read_pickle(reader, allowed);
}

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

struct Storage {
  std::string_view key;
  DType dtype;
};

Result<Storage> storage_of(const PickleObject& persistent) {
  const Items id = RP_TRY(tuple_of(*persistent.items[0], {Kind::kText, Kind::kGlobal, Kind::kText}));
  const auto* type = std::ranges::find(kStorageClasses, id[1]->text, &StorageClass::name);
  if (type == kStorageClasses.end()) return malformed();
  return Storage{id[2]->text, type->dtype};
}

Result<StoredTensor> plain_tensor(const PickleObject& function, const PickleObject& arguments) {
  if (function.text != kRebuildTensor) return malformed();
  const Items given = RP_TRY(
      tuple_of(arguments, {Kind::kPersistent, Kind::kInteger, Kind::kTuple, Kind::kTuple, Kind::kInteger}));
  // A seventh argument marks a view whose sign is still to be flipped.
  if (given.size() > 6) return unsupported("it is a negated or conjugated view; save a clone of it");
  const Storage storage = RP_TRY(storage_of(*given[0]));
  StoredTensor tensor{
      .storage = std::string(storage.key), .dtype = storage.dtype, .offset = given[1]->number};
  tensor.shape = RP_TRY(integers_of(*given[2]));
  tensor.strides = RP_TRY(integers_of(*given[3]));
  tensor.requires_grad = given[4]->number != 0;
  return tensor;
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
  return tensor;
}

const PickleObject& state_dict_in(const PickleObject& dict) {
  for (const std::string_view key : kCheckpointKeys) {
    for (size_t i = 0; i < dict.items.size(); i += 2) {
      if (dict.items[i]->text == key && dict.items[i + 1]->kind == Kind::kDict) return *dict.items[i + 1];
    }
  }
  return dict;
}

Result<std::vector<StoredTensor>> list_tensors(const Pickle& pickle, Allowance& allowance) {
  if (pickle.root().kind != Kind::kDict)
    return invalid("the file does not hold a dict from names to tensors");
  const Items items = state_dict_in(pickle.root()).items;
  std::vector<StoredTensor> tensors;
  for (size_t i = 0; i < items.size(); i += 2) {
    const std::string_view name = items[i]->text;
    if (items[i]->kind != Kind::kText) return invalid("a key of the dict is not a name");
    if (items[i + 1]->kind != Kind::kCall) {
      return invalid(
          quote(name), " is not a tensor; the file should hold a state dict, alone or under one of ",
          "the keys ", join(std::vector<std::string>(kCheckpointKeys.begin(), kCheckpointKeys.end())));
    }
    StoredTensor tensor = RP_TRY(tensor_of(*items[i + 1]).within("tensor ", quote(name)));
    // The memo lets a few bytes stand for a whole entry.
    RP_TRY(allowance.spend(sizeof(tensor) + 2 * kMaxRank * sizeof(int64_t) + name.size() +
                           tensor.storage.size()));
    tensor.name = name;
    tensors.push_back(std::move(tensor));
  }
  return tensors;
}

// Three pickles of preamble, the object, the keys of its storages, then each storage after its length.
Result<TensorSet> read_unzipped(ByteView file, Allowance& allowance) {
  ByteReader reader(file);
  for (int preamble = 0; preamble < 3; ++preamble) RP_TRY(read_pickle(reader, {}));
  const Pickle pickle = RP_TRY(read_tensor_pickle(reader));
  std::map<std::string_view, size_t> widths;
  for (const PickleObject& object : pickle.objects) {
    if (object.kind != Kind::kPersistent) continue;
    const Storage storage = RP_TRY(storage_of(object));
    RP_TRY(allowance.spend(storage.key.size()));
    widths.emplace(storage.key, size_of(storage.dtype));
  }
  const Pickle keys = RP_TRY(read_pickle(reader, {}));
  std::map<std::string_view, ByteView> storages;
  for (const PickleObject* key : keys.root().items) {
    RP_TRY(allowance.spend(key->text.size()));
    const uint64_t count =
        std::min<uint64_t>(RP_TRY(reader.read<uint64_t>("a storage's length")), file.size());
    const ByteView elements = RP_TRY(reader.take(count * widths[key->text], "a storage"));
    storages.emplace(key->text, elements);
  }
  const auto read_storage = [&](const std::string& key) -> Result<Bytes> {
    const auto found = storages.find(key);
    if (found == storages.end()) return invalid("damaged: storage ", quote(key), " is missing");
    return Bytes(found->second.begin(), found->second.end());
  };
  return load_tensors(RP_TRY(list_tensors(pickle, allowance)), read_storage, allowance);
}

}  // namespace

bool is_torch_save(const ZipReader& archive) {
  return archive.has("data.pkl") && !archive.has("constants.pkl");  // TorchScript has both
}

Result<TensorSet> read_torch_save(ByteView file, Allowance& allowance) {
  if (is_unzipped_torch_save(file)) return read_unzipped(file, allowance);
  const ZipReader archive = RP_TRY(ZipReader::open(file, allowance));
  RP_TRY(check_little_endian(archive));
  const Bytes content = RP_TRY(archive.read("data.pkl"));
  ByteReader reader(content);
  const std::vector<StoredTensor> stored =
      RP_TRY(list_tensors(RP_TRY(read_tensor_pickle(reader)), allowance));
  return load_tensors(
      stored, [&](const std::string& key) { return archive.read("data/" + key); }, allowance);
}

Status check_little_endian(const ZipReader& archive) {
  if (!archive.has("byteorder") || as_text(RP_TRY(archive.read("byteorder"))) == "little") return {};
  return unsupported("the file was saved on a big-endian machine; load and save it on a little-endian one");
}

}  // namespace redpoll
