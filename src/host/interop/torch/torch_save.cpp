#include "host/interop/torch/torch_save.h"

#include <map>

#include "device/formats/sniff.h"
#include "host/interop/torch/checkpoint.h"
#include "host/interop/torch/pickled_tensors.h"

namespace redpoll {
namespace {

using Kind = PickleObject::Kind;

// Whatever else the dict holds, such as a number of epochs, is left out.
Result<std::vector<StoredTensor>> list_tensors(const Pickle& pickle, Allowance& allowance) {
  const std::span items = RP_TRY(state_dict_in(pickle.root()))->items;
  std::vector<StoredTensor> tensors;
  for (size_t i = 0; i < items.size(); i += 2) {
    if (!is_tensor_call(*items[i + 1])) continue;
    const std::string_view name = items[i]->text;
    if (items[i]->kind != Kind::kText) return invalid("a key of the dict is not a name");
    StoredTensor tensor = RP_TRY(tensor_of(*items[i + 1]).within("tensor ", quote(name)));
    tensor.name = name;
    RP_TRY(spend_on(tensor, allowance));
    tensors.push_back(std::move(tensor));
  }
  if (!tensors.empty() || items.empty()) return tensors;
  const std::string_view maker = items[1]->kind == Kind::kCall ? items[1]->items[0]->text : "";
  return invalid(quote(items[0]->text), " is not a tensor",
                 maker.empty() ? "" : text(" but from ", quote(maker)),
                 "; the file should hold a state dict, alone or under a key such as 'model'");
}

using PickleReader = Result<Pickle> (*)(ByteReader&);

// Three pickles of preamble, the object, the keys of its storages, then each storage after its length.
Result<TensorSet> read_unzipped(ByteView file, PickleReader read_object, Allowance& allowance) {
  ByteReader reader(file);
  for (int preamble = 0; preamble < 3; ++preamble) RP_TRY(read_pickle(reader));
  const Pickle pickle = RP_TRY(read_object(reader));
  const std::vector<StoredTensor> tensors = RP_TRY(list_tensors(pickle, allowance));
  std::map<std::string_view, size_t> widths;
  for (const PickleObject& object : pickle.objects) {
    if (object.kind != Kind::kPersistent) continue;
    const Result<PickledStorage> storage = storage_of(object);
    if (!storage.ok()) continue;  // such as the source of a module's class
    RP_TRY(allowance.spend(storage->key.size()));
    widths.emplace(storage->key, storage->width);
  }
  const Pickle keys = RP_TRY(read_pickle(reader));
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
  return load_tensors(tensors, read_storage, allowance);
}

Result<TensorSet> read_saved(ByteView file, PickleReader read_object, Allowance& allowance) {
  if (is_unzipped_torch_save(file)) return read_unzipped(file, read_object, allowance);
  const ZipReader archive = RP_TRY(ZipReader::open(file, allowance));
  RP_TRY(check_little_endian(archive));
  const Bytes content = RP_TRY(archive.read("data.pkl"));
  ByteReader reader(content);
  return load_zipped_tensors(RP_TRY(list_tensors(RP_TRY(read_object(reader)), allowance)), archive,
                             allowance);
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
  return read_saved(file, read_tensor_pickle, allowance);
}

Result<TensorSet> read_torch_checkpoint(ByteView file, Allowance& allowance) {
  return read_saved(file, read_checkpoint_pickle, allowance);
}

Status check_little_endian(const ZipReader& archive) {
  if (!archive.has("byteorder") || as_text(RP_TRY(archive.read("byteorder"))) == "little") return {};
  return unsupported("the file was saved on a big-endian machine; load and save it on a little-endian one");
}

}  // namespace redpoll
