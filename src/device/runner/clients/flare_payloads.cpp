#include "device/runner/clients/flare_payloads.h"

#include <algorithm>
#include <cmath>

#include "device/formats/pte/pte.h"
#include "device/protocol/flare_client.h"

namespace redpoll::sdk {
namespace {

using protocol::JsonMembers;
using protocol::member_of;

std::vector<StateTensor>::const_iterator state_named(const Model& model, const std::string& name) {
  return std::ranges::find_if(model.state, [&](const StateTensor& one) {
    return one.name == name || std::ranges::count(one.aliases, name) > 0;
  });
}

Result<Model> with_state_dict(const Model& own, std::string_view json, std::vector<std::string>& names) {
  const JsonMembers members = RP_TRY(protocol::json_members(json));
  NamedTensors tensors;
  for (const auto& [name, lists] : members) {
    const Tensor numbers = RP_TRY(protocol::read_nested_numbers(lists).within(quote(name)));
    const auto state = std::ranges::find(own.state, name, &StateTensor::name);
    tensors.push_back(
        {name, Tensor(numbers.view(), state != own.state.end() ? state->value.dtype() : DType::kFloat32)});
    names.emplace_back(name);
  }
  Model model = own;
  RP_TRY(load_state_dict(model, tensors).within("its weights do not suit the app's model"));
  // The result goes back under these names, so here they cannot be spelled in another way.
  for (const std::string& name : names) {
    if (state_named(model, name) == model.state.end())
      return invalid("its weights do not suit the app's model, which has no tensor named ", quote(name));
  }
  return model;
}

Result<Model> from_executorch(const Tree& meta, std::string_view quoted) {
  for (const auto& [key, wanted] : {std::pair{"model_buffer_type", "executorch"},
                                    {"model_buffer_native_format", "binary"},
                                    {"model_buffer_encoding", "base64"}}) {
    const auto* string = meta.find_as<std::string>(key);
    if (string != nullptr && *string != wanted)
      return unsupported(key, " is ", quote(*string), ", and not '", wanted, "'");
  }
  return read_pte(RP_TRY(protocol::read_base64(quoted)));
}

// FLARE's server drops a tensor that a result lacks, so one that did not change gets zeros. A
// difference from infinity would say nothing, so there the new value takes its place.
Tensor difference_of(const std::string& name, const Model& model, const Dxo& given, const Dxo& result) {
  const auto state = state_named(model, name);
  // A filter may have given the task a weight that the model does not have.
  const std::string& own_name = state != model.state.end() ? state->name : name;
  if (const Tensor* difference = find_tensor(result.weights, own_name)) return *difference;
  RP_CHECK(state != model.state.end());
  const Tensor* after = find_tensor(result.buffers, state->name);
  if (after == nullptr) return {DType::kFloat32, state->value.shape()};
  // In float64, from which the server gets the very value back, also where a variance has shrunk a lot.
  Tensor difference(after->view(), DType::kFloat64);
  const Tensor before(find_tensor(given.buffers, state->name)->view(), DType::kFloat64);
  std::ranges::transform(difference.as<double>(), before.as<double>(), difference.as<double>().begin(),
                         [](double end, double start) { return std::isinf(start) ? end : end - start; });
  return difference;
}

}  // namespace

Result<Dxo> open_flare_payload(std::string_view task_data, const Model* own, LoadedModel& loaded) {
  const JsonMembers members = RP_TRY(protocol::json_members(task_data));
  const std::string_view kind = member_of(members, "kind");
  const std::string_view data = member_of(members, "data");
  Dxo dxo{kModel};
  if (Result<Tree> meta = parse_json(member_of(members, "meta"));
      meta.ok() && meta->as<Tree::Table>() != nullptr)
    dxo.meta = std::move(*meta);

  const bool is_state_dict = kind == R"("WEIGHTS")";
  if (!is_state_dict && !data.starts_with('"'))
    return unsupported("a payload of kind ", quote(kind), " is not known");
  if (is_state_dict && own == nullptr)
    return unsupported("the job sends weights without a program, so the app must supply the model");
  std::vector<std::string> names;
  loaded = RP_TRY(load_for_training(
      RP_TRY(is_state_dict ? with_state_dict(*own, data, names) : from_executorch(dxo.meta, data))));
  loaded.state_dict_names = std::move(names);
  for (const UpdatePart& part : loaded.layout.parts) {
    NamedTensors& tensors = part.kind == PartKind::kDifference ? dxo.weights : dxo.buffers;
    tensors.push_back({part.name, loaded.model->state[part.state_index].value});
  }
  return dxo;
}

void append_flare_result(Bytes& out, const LoadedModel& loaded, const Dxo& given, const Dxo& result) {
  std::vector<std::string> names = loaded.state_dict_names;
  const bool is_state_dict = !names.empty();
  for (size_t i = 0; !is_state_dict && i < result.weights.size(); ++i)
    names.push_back(result.weights[i].name);
  append_bytes(out, text(R"({"kind":")", is_state_dict ? "WEIGHT_DIFF" : "et_tensor_diff", R"(","meta":)",
                         to_json(Tree::Table{{"dataset_size", examples_in(result)}}), R"(,"data":{)",
                         is_state_dict ? R"("dict":{)" : ""));
  for (const std::string& name : names) {
    const Tensor difference = difference_of(name, *loaded.model, given, result);
    append_bytes(out, text(&name == names.data() ? "" : ",", to_json(name), ":"));
    if (!is_state_dict) append_bytes(out, text(R"({"sizes":)", difference.shape(), R"(,"data":)"));
    const Shape shape = is_state_dict ? difference.shape() : Shape{difference.size()};
    if (difference.dtype() == DType::kFloat64) {
      protocol::append_nested_numbers(out, difference.as<double>(), shape);
    } else {
      protocol::append_nested_numbers(out, difference.as<float>(), shape);
    }
    if (!is_state_dict) append_bytes(out, "}");
  }
  append_bytes(out, is_state_dict ? "}}}" : "}}");
}

}  // namespace redpoll::sdk
