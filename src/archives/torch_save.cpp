#include "archives/torch_save.h"

#include <array>
#include <map>

#include "archives/pickled_tensors.h"
#include "formats/sniff.h"

namespace redpoll {
namespace {

using Kind = PickleObject::Kind;

constexpr auto kCheckpointKeys =
    std::to_array<std::string_view>({"state_dict", "model_state_dict", "model", "model_state", "net"});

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
  const std::span items = state_dict_in(pickle.root()).items;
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
    tensor.name = name;
    RP_TRY(spend_on(tensor, allowance));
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
    const PickledStorage storage = RP_TRY(storage_of(object));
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

Status check_torch_save(ByteView file, Allowance& allowance) {
  const ZipReader archive = RP_TRY(ZipReader::open(file, allowance));
  const Bytes content = RP_TRY(archive.read("data.pkl"));
  ByteReader reader(content);
  const Pickle pickle = RP_TRY(read_any_tensor_pickle(reader));
  std::vector<StoredTensor> stored;
  for (const PickleObject& object : pickle.objects) {
    if (!is_readable_tensor(object)) continue;
    stored.push_back(RP_TRY(tensor_of(object)));
    RP_TRY(spend_on(stored.back(), allowance));
    stored.back().name = "data/" + stored.back().storage;
  }
  RP_TRY(load_zipped_tensors(stored, archive, allowance));
  return {};
}

Result<TensorSet> load_zipped_tensors(const std::vector<StoredTensor>& stored, const ZipReader& archive,
                                      Allowance& allowance) {
  return load_tensors(
      stored, [&](const std::string& key) { return archive.read("data/" + key); }, allowance);
}

Result<TensorSet> read_torch_save(ByteView file, Allowance& allowance) {
  if (is_unzipped_torch_save(file)) return read_unzipped(file, allowance);
  const ZipReader archive = RP_TRY(ZipReader::open(file, allowance));
  RP_TRY(check_little_endian(archive));
  const Bytes content = RP_TRY(archive.read("data.pkl"));
  ByteReader reader(content);
  return load_zipped_tensors(RP_TRY(list_tensors(RP_TRY(read_tensor_pickle(reader)), allowance)), archive,
                             allowance);
}

Status check_little_endian(const ZipReader& archive) {
  if (!archive.has("byteorder") || as_text(RP_TRY(archive.read("byteorder"))) == "little") return {};
  return unsupported("the file was saved on a big-endian machine; load and save it on a little-endian one");
}

}  // namespace redpoll
