#include "host/interop/torch/checkpoint.h"

#include <array>
#include <set>

#include "host/interop/torch/pickled_tensors.h"

namespace redpoll {
namespace {

using Kind = PickleObject::Kind;

constexpr auto kCheckpointKeys = std::to_array<std::string_view>(
    {"state_dict", "model_state_dict", "model", "model_state", "net", "module"});

bool runs_programs(std::string_view global) {
  const std::string_view module = global.substr(0, global.find('.'));
  const std::string_view name = global.substr(global.rfind('.') + 1);
  if (module == "builtins" || module == "__builtin__") return name == "eval" || name == "exec";
  return module == "os" || module == "posix" || module == "nt" || module == "subprocess" || module == "runpy";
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

}  // namespace

Result<Pickle> read_checkpoint_pickle(ByteReader& reader) {
  return read_pickle(reader, [](std::string_view global) { return !runs_programs(global); });
}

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
  std::vector<std::string> places;
  if (has_value(root, is_like_a_weight)) places.emplace_back("at its top");
  for (size_t i = 0; i < root.items.size() && places.size() < 2; i += 2) {
    const PickleObject* value = root.items[i + 1];
    if (!searched.insert(value).second || !has_value(*value, is_like_a_weight)) continue;
    found = value;
    places.push_back(text("under ", quote(root.items[i]->text)));
  }
  if (places.size() > 1) {
    return invalid("the file has weights both ", join(places, " and "),
                   "; save the model's alone, or under the key 'model'");
  }
  if (places.empty() && whole != nullptr) return whole_object_refusal(*whole);
  return found;
}

}  // namespace redpoll
