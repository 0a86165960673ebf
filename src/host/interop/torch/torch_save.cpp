#include "host/interop/torch/torch_save.h"

#include <array>
#include <bit>
#include <map>
#include <set>
#include "base/utf8.h"
#include "device/formats/sniff.h"
#include "host/interop/torch/pickled_tensors.h"

namespace redpoll {
namespace {

using Kind = PickleObject::Kind;

constexpr auto kCheckpointKeys = std::to_array<std::string_view>(
    {"state_dict", "model_state_dict", "model", "model_state", "net", "module"});

// Lets any class and function pass, since none is ever called, but for those that exist to run programs: a
// file that names one is no checkpoint, and would harm whoever loads it with Python.
bool is_checkpoint_global(std::string_view global) {
  const std::string_view module = global.substr(0, global.find('.'));
  const std::string_view name = global.substr(global.rfind('.') + 1);
  if (module == "builtins" || module == "__builtin__") return name != "eval" && name != "exec";
  return module != "os" && module != "posix" && module != "nt" && module != "subprocess" && module != "runpy";
}

bool has_value(const PickleObject& dict, bool (*is_wanted)(const PickleObject&)) {
  for (size_t i = 1; dict.kind == Kind::kDict && i < dict.items.size(); i += 2) {
    if (is_wanted(*dict.items[i])) return true;
  }
  return false;
}

// Unlike a loss, a count of steps, or the state of a random number generator.
bool is_like_a_weight(const PickleObject& object) {
  if (!is_tensor_call(object)) return false;
  const Result<StoredTensor> tensor = tensor_of(object);
  return tensor.ok() && is_floating(tensor->dtype) && !tensor->shape.empty();
}

// A pickle names a module's class, and Redpoll never has its code.
Error whole_object_refusal(const PickleObject& object) {
  return unsupported("the file holds a whole ", quote(object.items[0]->text),
                     ", which only its own code can ",
                     "rebuild; save the weights alone, as with torch.save(net.state_dict(), path)");
}

// The dict with the weights, among all that a training script saves: the root, or one of its values. Refuses
// to guess between several.
Result<const PickleObject*> state_dict_in(const PickleObject& root) {
  if (root.kind == Kind::kCall && !is_tensor_call(root)) return whole_object_refusal(root);
  if (root.kind != Kind::kDict)
    return invalid("the file does not hold a dict from names to tensors, as net.state_dict() gives");
  std::set<const PickleObject*> searched;  // many keys may have the same value
  const PickleObject* whole = nullptr;
  for (const std::string_view key : kCheckpointKeys) {
    for (size_t i = 0; i < root.items.size(); i += 2) {
      const PickleObject* value = root.items[i + 1];
      if (root.items[i]->text != key || !searched.insert(value).second) continue;
      if (has_value(*value, is_tensor_call)) return value;
      if (value->kind == Kind::kCall && !is_tensor_call(*value)) whole = value;
    }
  }

  const PickleObject* found = &root;
  std::vector<std::string> locations;
  if (has_value(root, is_like_a_weight)) locations.emplace_back("at its top");
  for (size_t i = 0; i < root.items.size() && locations.size() < 2; i += 2) {
    const PickleObject* value = root.items[i + 1];
    if (!searched.insert(value).second || !has_value(*value, is_like_a_weight)) continue;
    found = value;
    locations.push_back(text("under ", quote(root.items[i]->text)));
  }
  if (locations.size() > 1) {
    return invalid("the file has weights both ", join(locations, " and "),
                   "; save the model's alone, or under the key 'model'");
  }
  if (locations.empty() && whole != nullptr) return whole_object_refusal(*whole);
  return found;
}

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

// Three pickles of preamble, the object, the keys of its storages, then each storage after its length.
Result<TensorSet> read_unzipped(ByteView file, GlobalFilter allows, Allowance& allowance) {
  ByteReader reader(file);
  for (int preamble = 0; preamble < 3; ++preamble) RP_TRY(read_pickle(reader));
  const Pickle pickle = RP_TRY(read_pickle(reader, allows));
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

// Of any structure, and without those of the element types that we lack.
Result<std::vector<StoredTensor>> list_readable_tensors(const Pickle& pickle, Allowance& allowance) {
  std::vector<StoredTensor> stored;
  for (const PickleObject& object : pickle.objects) {
    if (!is_readable_tensor(object)) continue;
    stored.push_back(RP_TRY(tensor_of(object)));
    RP_TRY(spend_on(stored.back(), allowance));
    stored.back().name = "data/" + stored.back().storage;
  }
  return stored;
}

// Loads the tensors that `list(pickle, allowance)` finds.
template <class Lister>
Result<TensorSet> read_zipped(const ZipReader& archive, GlobalFilter allows, Lister list,
                              Allowance& allowance) {
  const Bytes content = RP_TRY(archive.read("data.pkl"));
  ByteReader reader(content);
  const std::vector<StoredTensor> stored = RP_TRY(list(RP_TRY(read_pickle(reader, allows)), allowance));
  const auto read_storage = [&](const std::string& key) { return archive.read("data/" + key); };
  return load_tensors(stored, read_storage, allowance);
}

Result<TensorSet> read_saved(ByteView file, GlobalFilter allows, Allowance& allowance) {
  if (is_unzipped_torch_save(file)) return read_unzipped(file, allows, allowance);
  const ZipReader archive = RP_TRY(ZipReader::open(file, allowance));
  RP_TRY(check_little_endian(archive));
  return read_zipped(archive, allows, list_tensors, allowance);
}

constexpr int kMaxSavedDepth = 32;

// As `SavedTree::structure`. Its tensors are added to `stored`.
Result<Tree> structure_of(const PickleObject& object, int depth, std::vector<StoredTensor>& stored,
                          Allowance& allowance) {
  if (depth > kMaxSavedDepth) return invalid("the pickle nests deeper than the limit of ", kMaxSavedDepth);
  RP_TRY(allowance.spend(sizeof(Tree) + sizeof(Tree::Entry) + object.text.size()));
  const auto container = [&](std::string_view kind) -> Result<Tree> {
    Tree::List items;
    for (const PickleObject* item : object.items)
      items.push_back(RP_TRY(structure_of(*item, depth + 1, stored, allowance)));
    return table_of(kind, std::move(items));
  };
  switch (object.kind) {
    case Kind::kNone: return Tree();
    case Kind::kInteger: return object.is_bool ? Tree(object.number != 0) : Tree(object.number);
    case Kind::kFloat: return Tree(std::bit_cast<double>(object.number));
    case Kind::kText: RP_TRY(check_utf8(object.text, "a string")); return object.text;
    case Kind::kTuple: return container("tuple");
    case Kind::kList: return container("list");
    case Kind::kDict: return container("dict");
    case Kind::kCall:
      stored.push_back(RP_TRY(tensor_of(object)));
      stored.back().name = text(stored.size() - 1);
      RP_TRY(spend_on(stored.back(), allowance));
      return table_of("tensor", stored.size() - 1);
    default: return unsupported("the pickle holds something that is neither a tensor nor a plain value");
  }
}

}  // namespace

bool is_torch_save(const ZipReader& archive) {
  return archive.has("data.pkl") && !archive.has("constants.pkl");  // TorchScript has both
}

Status check_torch_save(ByteView file, Allowance& allowance) {
  const ZipReader archive = RP_TRY(ZipReader::open(file, allowance));
  RP_TRY(read_zipped(archive, is_any_tensor_global, list_readable_tensors, allowance));
  return {};
}

Result<SavedTree> read_saved_tree(ByteView file, Allowance& allowance) {
  if (file.empty()) return SavedTree();
  const ZipReader archive = RP_TRY(ZipReader::open(file, allowance));
  RP_TRY(check_little_endian(archive));
  SavedTree tree;
  const auto list = [&](const Pickle& pickle, Allowance& left) -> Result<std::vector<StoredTensor>> {
    std::vector<StoredTensor> stored;
    tree.structure = RP_TRY(structure_of(pickle.root(), 0, stored, left));
    return stored;
  };
  const TensorSet set = RP_TRY(read_zipped(archive, is_tensor_global, list, allowance));
  for (NamedTensor& named : RP_TRY(to_named_tensors(set, allowance)))
    tree.tensors.push_back(std::move(named.tensor));
  return tree;
}

Result<TensorSet> read_torch_save(ByteView file, Allowance& allowance) {
  return read_saved(file, is_tensor_global, allowance);
}

Result<TensorSet> read_torch_checkpoint(ByteView file, Allowance& allowance) {
  return read_saved(file, is_checkpoint_global, allowance);
}

Status check_little_endian(const ZipReader& archive) {
  if (!archive.has("byteorder") || as_text(RP_TRY(archive.read("byteorder"))) == "little") return {};
  return unsupported("the file was saved on a big-endian machine; load and save it on a little-endian one");
}

}  // namespace redpoll
